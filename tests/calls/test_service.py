"""A call's life and its key, over HTTP."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.gateway import eventually


def tally(gateway, name):
    file = gateway.workspace / name
    return len(file.read_text().split()) if file.exists() else 0


def resolve(gateway, call, outcome, **fields):
    body = {"outcome": outcome, **fields}
    return gateway.approver.post(f"/v1/calls/{call['id']}/resolve", json=body)


def test_a_tool_that_fails_is_a_completed_call_that_tells_the_model(session):
    call = session.call("Read", file_path="absent.txt")
    assert (call["status"], call["result"]["is_error"]) == ("completed", True)
    assert "absent.txt" in call["result"]["content"]


def test_a_decision_traces_the_four_stages_in_order(session):
    trace = session.bash("echo hi")["decision"]["trace"]
    assert [step["stage"] for step in trace] == ["hooks", "settings", "mode", "confirmation"]


@pytest.mark.docker
@pytest.mark.extended
def test_a_call_that_outlasts_the_wait_is_202_and_can_be_polled(gateway, session):
    reply = session.post("Bash", command="until [ -e go ]; do sleep 0.05; done; echo late", wait=0)
    assert reply.status_code == 202
    (gateway.workspace / "go").touch()
    polled = gateway.agent.get(reply.headers["Location"], params={"wait": 60})
    assert (polled.status_code, polled.json()["result"]["stdout"]) == (200, "late\n")


def test_fifty_simultaneous_retries_run_once(gateway, session):
    def send(_):
        return session.bash("sleep 0.3; echo x >> fifty; echo receipt", key="fifty")

    with ThreadPoolExecutor(50) as threads:
        calls = list(threads.map(send, range(50)))
    assert {(call["id"], call["result"]["stdout"]) for call in calls} == {
        (calls[0]["id"], "receipt\n")
    }
    assert sum(not call["replayed"] for call in calls) == 1
    assert tally(gateway, "fifty") == 1


def test_a_dropped_connection_cancels_nothing_and_the_retry_gets_the_first_result(gateway, session):
    command = "echo x >> dropped; sleep 1; echo first"
    with pytest.raises(httpx.ReadTimeout):
        session.client.post(
            f"{session.path}/calls",
            json={"tool": "Bash", "input": {"command": command}},
            headers={"Idempotency-Key": "dropped"},
            timeout=httpx.Timeout(60, read=0.3),
        )
    eventually(lambda: tally(gateway, "dropped"))
    again = session.bash(command, key="dropped")
    assert (again["replayed"], again["result"]["stdout"]) == (True, "first\n")
    assert tally(gateway, "dropped") == 1


def test_a_key_outlives_its_session_and_ignores_quotes_and_wording(gateway):
    first_session = gateway.session()
    first = first_session.bash("echo x >> restart", key="job:7", description="Post it")
    first_session.end()
    again = gateway.session().bash("echo x >> restart", key='"job:7"', description="Send it")
    assert (again["id"], again["replayed"]) == (first["id"], True)
    found = gateway.agent.get("/v1/calls", params={"key": "job:7"}).json()["items"]
    assert [call["id"] for call in found] == [first["id"]]


def test_a_key_belongs_to_its_tenant(gateway, session):
    ours = session.bash("rm x", key="shared-name")
    theirs = gateway.session(gateway.client_for("them", "agent", "other")).bash(
        "rm y", key="shared-name"
    )
    assert (theirs["replayed"], theirs["id"] == ours["id"]) == (False, False)


def test_a_key_with_another_input_or_workspace_names_the_first_call(gateway, session):
    first = session.bash("echo one", key="reused")
    elsewhere = gateway.session(workspace="elsewhere")
    for reply in (
        session.post("Bash", command="echo two", key="reused"),
        elsewhere.post("Bash", command="echo one", key="reused"),
    ):
        assert (reply.status_code, reply.json()["call_id"]) == (422, first["id"])


@pytest.mark.docker
def test_the_command_gets_its_key_and_the_next_one_does_not(session):
    show = 'echo "[$CALLGATE_IDEMPOTENCY_KEY]"'
    assert session.bash(show, key="a $(b) 'c'")["result"]["stdout"] == "[a $(b) 'c']\n"
    assert session.bash(show)["result"]["stdout"] == "[]\n"


def test_a_denial_replays(session):
    first = session.bash("rm a", key="denied")
    assert session.bash("rm a", key="denied") == {**first, "replayed": True}


def test_a_held_call_is_joined_and_a_cancelled_one_is_tried_again(gateway, session):
    held = session.bash("touch later", key="later")
    assert session.bash("touch later", key="later")["id"] == held["id"]
    assert gateway.agent.post(f"/v1/calls/{held['id']}/cancel").json()["status"] == "cancelled"
    again = session.bash("touch later", key="later")
    assert again["id"] != held["id"]
    assert gateway.approve(again)["status"] == "completed"


def test_join_finds_the_same_call_only_while_it_is_open(gateway, session):
    def send():
        body = {"tool": "Bash", "input": {"command": "touch joined"}}
        return session.client.post(f"{session.path}/calls?join=true", json=body).json()

    first = send()
    assert send()["id"] == first["id"]
    gateway.approve(first)
    later = send()
    assert later["id"] != first["id"]
    gateway.approve(later)


def test_a_timeout_is_uncertain_and_replays_until_a_person_resolves_it(gateway, session):
    def send():
        return session.bash("echo x >> slow; echo so far; sleep 400", key="slow", timeout=1500)

    first = send()
    assert (first["status"], first["result"]["stdout"]) == ("timed_out", "so far\n")
    assert send()["status"] == "timed_out"
    resolve(gateway, first, "succeeded", note="It is in the tracker.").raise_for_status()
    settled = send()
    assert (settled["status"], settled["result"]["is_error"]) == ("completed", False)
    assert "It is in the tracker." in settled["result"]["content"]
    assert resolve(gateway, first, "succeeded").status_code == 200
    assert resolve(gateway, first, "retry").status_code == 409
    assert tally(gateway, "slow") == 1


@pytest.mark.docker
@pytest.mark.extended
def test_a_lost_container_needs_review_and_only_a_person_runs_it_again(gateway):
    session = gateway.session()
    command = "echo x >> lost; [ $(wc -l < lost) = 2 ] || sleep 400"
    call = session.start(command, key="lost")
    eventually(lambda: not session.call("Read", file_path="lost")["result"]["is_error"])
    for container in gateway.containers():
        if container.attrs["Labels"]["callgate.session"] == session.id:
            container.kill()
    assert gateway.ended(call)["status"] == "needs_review"
    assert session.bash(command, key="lost")["status"] == "needs_review"
    assert call["id"] in gateway.cli("calls", "list", "--status", "needs_review").stdout
    assert tally(gateway, "lost") == 1
    assert gateway.cli("calls", "resolve", call["id"], "retry").returncode == 0
    assert gateway.ended(call)["result"]["exit_code"] == 0
    assert json.loads(gateway.cli("calls", "show", call["id"], "--json").stdout)["resolution"]
    assert tally(gateway, "lost") == 2


def test_ending_a_session_cancels_what_waits_and_interrupts_what_runs(gateway):
    session = gateway.session()
    held, running = session.bash("touch never"), session.start("echo x >> begun; sleep 400")
    eventually(lambda: not session.call("Read", file_path="begun")["result"]["is_error"])
    session.end()
    assert tally(gateway, "begun") == 1
    assert [gateway.ended(each)["status"] for each in (held, running)] == [
        "cancelled",
        "interrupted",
    ]
    assert gateway.answer(held).status_code == 409
    labels = [each.attrs["Labels"]["callgate.session"] for each in gateway.containers()]
    assert session.id not in labels


def test_too_many_open_calls_is_429(gateway):
    session = gateway.session()
    for number in range(5):
        session.bash(f"touch many{number}")
    refused = session.post("Bash", command="touch one-more")
    assert (refused.status_code, "Retry-After" in refused.headers) == (429, True)
