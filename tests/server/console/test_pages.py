"""The console over HTTP, against one real gateway."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.server.console.visitor import new_token, parsed, words
from tests.server.console.web import serving
from tests.support.gateway import eventually


def approval_path(call):
    return f"/approvals/{call['approval_id']}"


def signed_in(visitor):
    return visitor.get("/console/sessions").status_code == 200


class TestSignIn:
    def test_the_cookie_is_closed_to_scripts_and_is_no_token(self, gateway, visit):
        visitor = visit()
        cookie = visitor.sign_in(f" {gateway.token('approver')}\n").headers["set-cookie"]
        assert {"HttpOnly", "SameSite=lax", "Path=/console"} <= set(cookie.split("; "))
        assert gateway.token("approver") not in cookie
        (secret,) = visitor.cookies.values()
        assert gateway.client(secret).get("/v1/approvals").status_code == 401
        assert signed_in(visitor)

    def test_the_cookie_is_secure_behind_a_tls_proxy_that_rewrites_the_host(self, gateway, visit):
        reply = visit().post(
            "/console/sign-in",
            data={"token": gateway.token("approver")},
            headers={"Origin": "https://gate.example.test"},
        )
        assert "Secure" in reply.headers["set-cookie"].split("; ")

    def test_a_wrong_token_is_told_so_and_keeps_the_link(self, visit):
        reply = visit().sign_in("cg_wrong", next="/console/review")
        assert (reply.status_code, reply.headers.get("set-cookie")) == (403, None)
        assert "unknown or has been revoked" in reply.text
        assert parsed(reply).select_one("[name=next]")["value"] == "/console/review"

    @pytest.mark.parametrize("link", ["/console/calls/call_1", "/console/record?text=a+b&since=7d"])
    def test_a_link_survives_it(self, gateway, visit, link):
        visitor = visit()
        kept = parsed(visitor.get(link, follow_redirects=True)).select_one("[name=next]")["value"]
        assert visitor.sign_in(gateway.token("approver"), next=kept).headers["location"] == link

    @pytest.mark.parametrize(
        "link", ["//other.test", "https://other.test/console/", "/console/../docs", "/console/\n"]
    )
    def test_it_leads_only_to_the_console(self, gateway, visit, link):
        reply = visit().sign_in(gateway.token("approver"), next=link)
        assert reply.headers["location"] == "/console/"

    def test_it_ends_when_the_token_is_revoked(self, gateway, visit):
        token = new_token(gateway, "leaver", "approver")
        visitor = visit(token["token"])
        assert signed_in(visitor)
        gateway.admin.delete(f"/v1/tokens/{token['id']}").raise_for_status()
        assert not signed_in(visitor)

    def test_signing_out_ends_a_copy_of_the_cookie_too(self, approver, visit):
        copy = visit()
        copy.cookies.update(approver.cookies)
        assert signed_in(copy)
        approver.submit("/sign-out")
        assert not signed_in(copy)

    def test_it_expires(self, gateway, approver):
        with closing(sqlite3.connect(next(gateway.state_dir.glob("*.db")), timeout=60)) as database:
            database.execute("UPDATE sign_ins SET expires_at = 0")
            database.commit()
        assert not signed_in(approver)


class TestGuards:
    @pytest.mark.parametrize(
        ("host", "status"),
        [
            ("localhost:9", 200),
            ("[::1]:9", 200),
            ("gate.example.test", 200),
            ("INNER.example.test.:8443", 200),
            ("rebound.test", 403),
            ("localhost.rebound.test", 403),
            ("a b", 403),
        ],
    )
    def test_only_the_gateways_own_names_are_served(self, visit, host, status):
        assert visit().get("/console/sign-in", headers={"Host": host}).status_code == status

    def test_a_form_from_elsewhere_decides_nothing(self, gateway, visit, approver, session):
        call = session.bash("touch forged")
        attempts = [
            {"csrf": ""},
            {"csrf": "é"},
            {"csrf": visit(gateway.token("approver")).csrf},
            {"headers": {"Origin": "null"}},
            {"headers": {"Origin": "http://127.0.0.1:9"}},
            {"headers": {"Sec-Fetch-Site": "same-site"}},
        ]
        for attempt in attempts:
            reply = approver.submit(approval_path(call), verdict="allow", **attempt)
            assert reply.status_code == 403, attempt
        assert gateway.get(call)["status"] == "pending_approval"

    def test_another_site_cannot_sign_a_browser_in(self, gateway, visit):
        data, headers = {"token": gateway.token("admin")}, {"Origin": "https://other.test"}
        assert visit().post("/console/sign-in", data=data, headers=headers).status_code == 403

    def test_a_huge_form_is_refused(self, visit):
        assert visit().sign_in("x" * 2**20).status_code == 413

    @pytest.mark.parametrize("path", ["sign-in", "approvals", "absent", "static/console.js"])
    def test_every_reply_has_the_strict_policy(self, approver, path):
        policy = approver.get(f"/console/{path}").headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy

    @pytest.mark.parametrize("tenant", ["default", "other"])
    @pytest.mark.parametrize("role", ["agent", "approver", "auditor", "admin"])
    def test_each_page_answers_as_the_api_does(self, gateway, visit, session, role, tenant):
        token = new_token(gateway, f"an-{role}", role, tenant)["token"]
        visitor, api = visit(token), gateway.client(token)
        call = session.bash("touch private-matter")
        approval, one_call = approval_path(call), f"/calls/{call['id']}"
        pages = {
            **{path: path for path in ("/approvals", "/grants", "/sessions", approval, one_call)},
            f"/sessions/{session.id}": f"/sessions/{session.id}",
            "/review": "/calls",
            "/record": "/audit",
        }
        for page, route in pages.items():
            reply, status = visitor.get(f"/console{page}"), api.get(f"/v1{route}").status_code
            assert reply.status_code == (200 if status == 202 else status), page
            if tenant == "other" and role != "admin":
                assert "private-matter" not in reply.text, page
        waiting = api.get("/v1/approvals").json().get("items", [])
        assert visitor.get("/console/pulse").json()["approvals"] == len(waiting)

        check = {"tool": "Bash", "input": {"command": "ls"}}
        trial = visitor.submit("/try", session=session.id, tool="Bash", text="ls")
        assert trial.status_code == api.post(f"{session.path}/check", json=check).status_code
        forms = [
            (one_call, {"outcome": "failed"}, "POST", f"{one_call}/resolve"),
            (approval, {"verdict": "deny"}, "POST", approval),
            ("/grants", {"revoke": "grant_1"}, "DELETE", "/grants/grant_1"),
        ]
        for page, fields, method, route in forms:
            reply = visitor.submit(page, **fields)
            status = api.request(method, f"/v1{route}", json=fields).status_code
            assert reply.status_code == (303 if status == 200 else status), page


class TestQueue:
    def test_it_marks_the_undecided_part_and_gives_the_reason(self, approver, session):
        call = session.bash("ls && touch new")
        card = approver.page("/approvals").find(id=call["approval_id"])
        assert card.pre.text == "ls && touch new"
        assert [mark.text for mark in card("mark")] == ["touch new"]
        assert call["decision"]["reason"].replace("`", "") in card.text

    def test_it_shows_the_approvals_facts(self, gateway, approver, session):
        gateway.approve(session.bash("export D='<b>x'"))
        card = approver.page(approval_path(session.bash('rm -r "./$D"')))
        assert {"Runs in/workspace", "VariableD=<b>x"} <= {
            each.text for each in card.select(".pair")
        }

    def test_an_edit_shows_its_diff(self, gateway, approver, session):
        (gateway.workspace / "a.txt").write_text("keep\nold\n")
        call = session.call("Edit", file_path="a.txt", old_string="old", new_string="new")
        card = approver.page(approval_path(call))
        changed = [each.text for each in card.select(".removed, .added")]
        assert changed == ["-old\n", "+new\n"]

    def test_a_long_call_is_approved_only_below_all_of_it(self, approver, session):
        content = "".join(f"line {number}\n" for number in range(100_000))
        call = session.call("Write", file_path="long.txt", content=content)
        card = approver.page("/approvals").find(id=call["approval_id"])
        assert not card.select("[value=allow]")
        whole = approver.get(card.select_one("a.primary")["href"]).text
        assert whole.index(content) < whole.index('value="allow"')

    def test_a_reason_for_denying_reaches_the_model(self, gateway, approver, session):
        call = session.bash("touch no")
        approver.submit(approval_path(call), verdict="deny", reason="Not on main")
        assert "refused by approver: Not on main" in gateway.ended(call)["result"]["content"]

    def test_a_late_answer_is_told_who_came_first(self, gateway, approver, session):
        call = session.bash("touch late")
        gateway.answer(call, "deny")
        reply = approver.submit(approval_path(call), verdict="allow")
        assert reply.status_code == 409
        assert "approver has already answered deny" in reply.text

    def test_the_rule_that_is_shown_is_granted_and_can_be_revoked(self, gateway, approver, session):
        gateway.script("git commit -m one")
        call = session.bash("git commit -m one")
        offered = approver.page(approval_path(call)).select_one("[value=wider] + span code").text
        approver.submit(approval_path(call), verdict="allow", scope="session", rules="wider")
        assert session.check("Bash", command="git commit -m two")["verdict"] == "allow"
        grants = approver.page("/grants")
        assert grants.select_one(".rule").text == offered
        approver.submit("/grants", revoke=grants.select_one("[name=revoke]")["value"])
        assert session.check("Bash", command="git commit -m two")["verdict"] == "ask"

    def test_a_waiting_poll_learns_of_a_new_request(self, approver, session):
        before = approver.get("/console/pulse").json()
        with ThreadPoolExecutor() as pool:
            poll = pool.submit(approver.get, "/console/pulse", params={"seen": before["state"]})
            session.bash("touch news")
            assert poll.result().json()["approvals"] == before["approvals"] + 1

    def test_a_models_text_stays_text_on_every_page(self, gateway, approver, session):
        text = '"><blink>\u202e\x1b</textarea><blink>'
        done = session.bash(f"echo '{text}'; sleep 60", timeout=200, description=text)
        asked = session.bash(f"touch '{text}'", description=text)
        paths = [
            *("/approvals", approval_path(asked), "/review", f"/calls/{done['id']}"),
            *(f"/sessions/{session.id}", f"/record?session_id={session.id}"),
            f"/try?call={asked['id']}",
        ]
        for path in paths:
            page = approver.page(path)
            assert "<blink>" in page.text and not page("blink"), path
            assert not {"\u202e", "\x1b"} & set(str(page)), path


class TestHistory:
    def test_an_uncertain_call_is_reviewed(self, gateway, approver, session):
        call = session.bash("sleep 60", timeout=100)
        assert "Timed out" in approver.page("/review").find(id=call["id"]).text
        approver.submit(f"/calls/{call['id']}", outcome="failed", note="Nothing arrived")
        assert gateway.get(call)["resolution"]["note"] == "Nothing arrived"
        assert approver.page("/review").find(id=call["id"]) is None

    @pytest.mark.docker
    def test_a_timeline_has_stages_output_and_hosts_even_once_ended(
        self, gateway, approver, session
    ):
        with serving("from the mirror") as port:
            fetch = session.bash(f"curl -s pkgs.test:{port}; curl -s unlisted.test")
        refused = session.bash("sudo ls")
        eventually(
            lambda: len(gateway.events(event="network.connection", session_id=session.id)) == 2
        )
        session.end()
        page = approver.page(f"/sessions/{session.id}")
        first, second = page.find(id=fetch["id"]), page.find(id=refused["id"])
        assert "from the mirror" in first.select_one(".output").text
        hosts = {(row.span.text, row.code.text) for row in first.select(".hosts li")}
        assert hosts == {("Reached", f"pkgs.test:{port}"), ("Refused", "unlisted.test:80")}
        assert not second.select(".hosts")
        stages = [each.text for each in second.select(".stages .label")]
        assert stages == ["Hooks", "Settings", "Mode", "Confirmation"]
        assert words(second.select_one(".settling")) == "Settings Deny"

    def test_the_record_is_searched_by_text_and_by_filter(self, gateway, approver, session):
        gateway.answer(session.bash("touch Needle-é"), "deny")
        session.bash("sudo hay")

        def found(**query):
            page = approver.page("/record", session_id=session.id, **query)
            return [each.text for each in page.select(".event summary b")]

        assert found(text="needle-É", event="call.received") == ["call.received"]
        assert found(decided_by="approver", event="approval.*") == ["approval.decided"]
        assert found(text="absent") == []

    def test_a_bad_filter_is_explained_and_kept(self, approver):
        reply = approver.get("/console/record", params={"since": "yesterday"})
        assert (reply.status_code, "expected an age" in reply.text) == (422, True)
        assert parsed(reply).select_one("[name=since]")["value"] == "yesterday"


class TestTrial:
    @pytest.mark.parametrize(
        ("tool", "text", "verdict"),
        [
            ("Bash", "ls\r\npwd\r\n", "Allow"),
            ("Bash", "ls; sudo id", "Deny"),
            ("Edit", "tried.txt", "Ask"),
            ("Write", ".git/config", "Deny"),
            ("RequestNetwork", "other.test", "Ask"),
            ("json", '{"tool": "Glob", "input": {"pattern": "*"}}', "Allow"),
        ],
    )
    def test_it_gives_the_verdict_and_makes_no_call(self, approver, session, tool, text, verdict):
        page = parsed(approver.submit("/try", session=session.id, tool=tool, text=text))
        assert page.select_one("#decision header .badge").text == verdict
        calls = session.client.get("/v1/calls", params={"session_id": session.id})
        assert calls.json()["items"] == []

    @pytest.mark.parametrize("text", ["{oops", "[]", '{"tool": "Nope", "input": {}}'])
    def test_bad_input_is_explained_and_kept(self, approver, session, text):
        reply = approver.submit("/try", session=session.id, tool="json", text=text)
        assert reply.status_code == 422
        assert parsed(reply).textarea.text.strip() == text

    def test_an_admin_needs_no_open_session_and_leaves_none(self, gateway, visit):
        reply = visit(gateway.token("admin")).submit("/try", session="", tool="Bash", text="sudo x")
        assert "It would be denied" in reply.text
        assert gateway.admin.get("/v1/sessions").json()["items"] == []


def test_a_sign_in_outlives_the_gateway(gateway, approver):
    gateway.stop()
    gateway.start()
    assert signed_in(approver)


def test_an_approver_stops_an_agents_session_and_an_auditor_cannot(
    gateway, session, approver, visit
):
    path, waiting = f"/sessions/{session.id}", session.bash("touch held", trial=False)
    auditor = visit(new_token(gateway, "onlooker", "auditor")["token"])
    assert "Stop the session" not in words(auditor.page(path))
    assert auditor.submit(path).status_code == 403
    assert approver.post(f"/console{path}", data={"csrf": "forged"}).status_code == 403
    assert "Stop the session" in words(approver.page(path))

    assert approver.submit(path).status_code == 303

    assert "Stop the session" not in words(approver.page(path))
    assert gateway.get(waiting)["status"] == "cancelled"
    eventually(
        lambda: gateway.events(event="session.ended", session_id=session.id, principal="approver")
    )
