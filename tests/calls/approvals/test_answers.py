"""Answers and standing approvals, through a real gateway."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import PATIENCE_S

AWKWARD = "printf '%s\\n' 'a:*)\nb' > awkward.txt\ntouch 'x:*)'"


def shown(gateway, call):
    return gateway.approver.get(f"/v1/approvals/{call['approval_id']}").json()


def grant_from(gateway, call):
    grants = gateway.approver.get("/v1/grants").json()["items"]
    [grant] = [each for each in grants if each["approval_id"] == call["approval_id"]]
    return grant


def verdict(session, command):
    return session.check("Bash", command=command)["verdict"]


def test_approving_the_second_of_two_runs_only_that_one(gateway, session):
    one, two = session.bash("touch one"), session.bash("touch two")
    assert gateway.approve(two)["status"] == "completed"
    assert (gateway.workspace / "two").exists() and not (gateway.workspace / "one").exists()
    assert gateway.get(one)["status"] == "pending_approval"


def test_an_approval_and_a_call_sent_again_run_once(gateway, session):
    call = session.bash("echo ran >> count; cat count", key="again")
    first = gateway.approve(call)
    assert gateway.answer(call).status_code == 200
    again = session.bash("echo ran >> count; cat count", key="again")
    assert (again["id"], again["replayed"], again["result"]) == (call["id"], True, first["result"])
    assert (gateway.workspace / "count").read_text() == "ran\n"
    assert gateway.answer(call, "deny").status_code == 409
    assert gateway.answer(call, scope="session").status_code == 409


def test_a_refusal_reaches_the_model_and_the_record_names_both_people(gateway, session):
    call = session.bash("touch refused")
    body = {"verdict": "deny", "reason": "Use the staging bucket", "on_behalf_of": "on-call"}
    relay = gateway.client_for("relay", "approver")
    assert relay.post(f"/v1/approvals/{call['approval_id']}", json=body).status_code == 200
    ended = gateway.ended(call)
    assert (ended["status"], ended["decision"]["stage"]) == ("denied", "confirmation")
    assert "refused by relay for on-call: Use the staging bucket" in ended["result"]["content"]
    wanted = {"call_id": call["id"], "event": "approval.decided"}
    [event] = gateway.admin.get("/v1/audit", params=wanted).json()["items"]
    assert (event["decided_by"], event["details"]["on_behalf_of"]) == ("relay", "on-call")


def test_a_waiting_list_returns_when_something_is_asked(gateway):
    quiet = gateway.session()
    wanted = {"session_id": quiet.id, "wait": PATIENCE_S}
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(gateway.approver.get, "/v1/approvals", params=wanted)
        assert gateway.approver.get("/v1/approvals", params=wanted | {"wait": 0.2}).json() == {
            "items": [],
            "next": None,
        }
        call = quiet.bash("touch awaited")
        assert [item["id"] for item in waiting.result().json()["items"]] == [call["approval_id"]]
    quiet.end()
    late = gateway.answer(call)
    assert (late.status_code, late.json()["approval_status"]) == (409, "cancelled")


def test_a_session_grant_is_what_was_shown_cites_its_giver_and_ends_with_the_session(
    gateway, session
):
    own = gateway.session()
    call = own.bash("ls && touch granted")
    assert shown(gateway, call)["scopes"]["session"] == ["Bash(touch granted)"]
    gateway.approve(call, scope="session", on_behalf_of="on-call")
    grant = grant_from(gateway, call)
    decision = own.bash("touch granted")["decision"]
    assert (decision["verdict"], decision["grant_ids"]) == ("allow", [grant["id"]])
    assert "from approver for on-call" in decision["reason"]
    assert verdict(own, "touch granted other") == verdict(session, "touch granted") == "ask"
    own.end()
    assert grant not in gateway.approver.get("/v1/grants").json()["items"]


def test_a_wider_workspace_grant_holds_in_that_workspace_until_it_is_revoked(gateway, session):
    gateway.script("pytest -q tests/a.py")
    call = session.bash("pytest -q tests/a.py")
    assert "--wider grants Bash(pytest:*)" in (
        gateway.cli("approvals", "show", call["approval_id"]).stdout
    )
    gateway.cli("approvals", "allow", call["approval_id"], "--scope", "workspace", "--wider")
    assert verdict(gateway.session(), "pytest -x") == "allow"
    assert verdict(session, "pytest -x; touch more") == "ask"
    assert verdict(gateway.session(workspace="another"), "pytest -x") == "ask"
    grant = grant_from(gateway, call)
    assert grant in json.loads(gateway.cli("grants", "list", "--json").stdout)["items"]
    assert gateway.cli("grants", "revoke", grant["id"]).returncode == 0
    assert verdict(session, "pytest -x") == "ask"


@pytest.mark.parametrize(
    ("command", "answer", "field"),
    [
        ("git push", {"scope": "session"}, "scope"),
        ("touch a", {"verdict": "deny", "scope": "workspace"}, "scope"),
        ("touch a", {"wider": True}, "wider"),
    ],
)
def test_what_was_not_offered_is_refused_and_the_call_still_waits(
    gateway, session, command, answer, field
):
    call = session.bash(command)
    reply = gateway.answer(call, **answer)
    assert (reply.status_code, reply.json()["field"]) == (422, field)
    assert shown(gateway, call)["status"] == "pending"


def test_a_grant_never_answers_an_ask_rule(gateway, session):
    gateway.script("make check")
    stricter = gateway.session(settings={"permissions": {"ask": ["Bash(make:*)"]}})
    gateway.approve(session.bash("make check"), scope="workspace")
    assert (verdict(session, "make check"), verdict(stricter, "make check")) == ("allow", "ask")


def test_an_approved_write_whose_path_now_leads_elsewhere_is_denied(gateway, session):
    call = session.call("Write", file_path="moving.txt", content="new")
    (gateway.workspace / "kept.txt").write_text("kept")
    (gateway.workspace / "moving.txt").symlink_to("kept.txt")
    assert "now leads to /workspace/kept.txt" in gateway.approve(call)["result"]["content"]
    assert (gateway.workspace / "kept.txt").read_text() == "kept"


def test_an_approved_call_is_denied_by_a_rule_that_came_meanwhile(gateway, session):
    call = session.bash("touch too-late")
    settings = json.loads(gateway.settings_file.read_text())
    settings["permissions"]["deny"] = ["Bash(touch too-late)"]
    gateway.change_settings(settings)
    ended = gateway.approve(call)
    assert (ended["status"], ended["decision"]["stage"]) == ("denied", "settings")
    assert not (gateway.workspace / "too-late").exists()


def test_leaving_plan_shows_the_plan_and_restores_the_earlier_mode(gateway):
    planner = gateway.session(mode="acceptEdits")
    gateway.agent.patch(planner.path, json={"mode": "plan"}).raise_for_status()
    refused = planner.call("ExitPlanMode", plan="1. Delete it all")
    gateway.answer(refused, "deny").raise_for_status()
    assert (gateway.ended(refused)["status"], planner.get()["mode"]) == ("denied", "plan")
    call = planner.call("ExitPlanMode", plan="1. Write a test")
    approval = shown(gateway, call)
    assert (approval["input"]["plan"], approval["scopes"]) == ("1. Write a test", {"once": []})
    assert gateway.approve(call)["status"] == "completed"
    assert planner.get()["mode"] == "acceptEdits"


@pytest.mark.docker
@pytest.mark.extended
def test_a_grant_and_an_approval_outlive_a_crash_and_an_expiry_is_no_refusal(gateway, session):
    gateway.approve(session.bash(AWKWARD, trial=False), scope="workspace")
    held = session.bash("echo once >> survived")
    gateway.kill()
    gateway.env["CALLGATE_APPROVALS__TIMEOUT_S"] = "0.1"
    gateway.start()
    assert session.bash(AWKWARD)["decision"]["grant_ids"]
    for other in ("touch 'x:y)'", "touch x", "touch 'x:*)' more", AWKWARD.replace("awkward", "b")):
        assert verdict(session, other) == "ask"
    assert gateway.approve(held)["status"] == "completed"
    assert (gateway.workspace / "survived").read_text() == "once\n"

    call = session.bash("touch unanswered", key="expiring")
    ended = gateway.ended(call)
    assert ended["status"] == "expired" and "not a refusal" in ended["result"]["content"]
    late = gateway.answer(call)
    assert (late.status_code, late.json()["approval_status"]) == (409, "expired")
    assert not (gateway.workspace / "unanswered").exists()
    assert session.bash("touch unanswered", key="expiring")["id"] != call["id"]
