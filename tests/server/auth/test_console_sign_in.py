"""Signing in to the console through an OpenID provider."""

import base64
import sqlite3
import time
from contextlib import closing
from urllib.parse import quote

import httpx
import pytest

from gateway.server.auth.attempts import Attempt
from gateway.server.auth.oidc.turns import Turns
from tests.server.auth.conftest import SECRET
from tests.server.console.visitor import parsed, words
from tests.support.in_process import InProcessGateway
from tests.support.openid import (
    CLIENT_ID,
    account,
    begin_sign_in,
    new_key,
    recorded,
    sign_in,
    sso_config,
    sso_gateway,
)


def who(visitor):
    reply = visitor.get("/console/sessions")
    return words(parsed(reply).select_one(".who span")) if reply.status_code == 200 else None


def assert_refused(visitor, reply, text, status=403):
    assert reply.status_code == status, reply.text
    assert text in words(parsed(reply).select_one("[role=alert]"))
    assert who(visitor) is None


def test_an_approval_link_survives_the_sign_in_and_the_person_approves(sso, provider, visitor):
    person = account("engineers", "reviewers")
    session = sso.session(sso.client(provider.token(person)))
    call = session.bash("touch approved-by-a-person")
    link = f"/console/approvals/{call['approval_id']}"
    button = parsed(visitor.get(link, follow_redirects=True)).select_one("a.primary")
    back = provider.authorize(visitor.get(button["href"]).headers["location"], person)
    assert visitor.get(back).headers["location"] == link
    assert visitor.submit(link.removeprefix("/console"), verdict="allow").status_code == 303
    assert sso.ended(call)["status"] == "completed"
    approval = sso.admin.get(f"/v1/approvals/{call['approval_id']}").json()
    assert [approval["decided_by"]] == session.get()["acts_for"] == [person["email"]]
    (event,) = recorded(sso, "console.signed_in", subject=person["sub"])
    assert (event["details"]["role"], event["details"]["groups"]) == (
        "approver",
        ["engineers", "reviewers"],
    )


def test_a_routed_ask_knows_people_and_their_groups(sso, provider, new_visitor):
    owner, revoked, second, third = (
        account("engineers", "reviewers", "Release Team") for _ in range(4)
    )
    call = sso.session(sso.client(provider.token(owner))).bash("echo release")
    path = f"/approvals/{call['approval_id']}"

    def allows(person):
        visitor = new_visitor(sso)
        sign_in(visitor, provider, person)
        visitor.submit(path, verdict="allow")
        approval = sso.admin.get(f"/v1{path}").json()
        return approval["status"], [each["person"] for each in approval["approved_by"]]

    assert allows(owner) == allows(account("reviewers")) == ("pending", [])
    relay = account("reviewers", "Release Team", email="relay@example.test")
    relayed = {"verdict": "allow", "on_behalf_of": "another", "groups": ["Release Team"]}
    reply = sso.client(provider.token(relay, azp="cli")).post(f"/v1{path}", json=relayed)
    assert (reply.status_code, "not in approvals.trusted_relays" in reply.text) == (403, True)
    assert allows(revoked) == ("pending", [revoked["email"]])
    assert allows(revoked | {"email": "renamed@example.test"}) == ("pending", [revoked["email"]])
    sso.admin.post(f"/v1/people/{revoked['email']}/revoke").raise_for_status()
    assert allows(second) == ("pending", [second["email"]])
    assert allows(third)[1] == [second["email"], third["email"]]
    assert sso.ended(call)["status"] == "completed"


def test_the_provider_gets_pkce_and_the_clients_secret(sso, provider, visitor):
    url = begin_sign_in(visitor)
    asked = httpx.URL(url).params
    assert (asked["code_challenge_method"], asked["scope"]) == ("S256", "openid email profile")
    reply = visitor.get(provider.authorize(url, account("reviewers")))
    (sent,) = provider.token_requests
    assert sent["code_verifier"] not in url
    basic = base64.b64decode(sent["authorization"].removeprefix("Basic ")).decode()
    assert basic == f"{CLIENT_ID}:{quote(SECRET, safe='')}"
    assert "HttpOnly; Max-Age=28800; Path=/console; SameSite=lax" in reply.headers["set-cookie"]


def test_an_unmapped_account_is_refused_and_recorded(sso, provider, visitor):
    person = account("sales")
    assert_refused(visitor, sign_in(visitor, provider, person), "has no access to Callgate")
    assert recorded(sso, "auth.refused", subject=person["sub"])


@pytest.mark.parametrize(
    ("claims", "answer", "text"),
    [
        ({"nonce": "another"}, {}, "belongs to another sign-in"),
        ({"nonce": None}, {}, "belongs to another sign-in"),
        ({"aud": "another"}, {}, "audience is"),
        ({"aud": [CLIENT_ID, "another"], "azp": "another"}, {}, "issued to another client"),
        ({"iss": "https://id.example.test"}, {}, "The token is from"),
        ({"exp": 1}, {}, "has expired"),
        ({"email_verified": False}, {}, "email address is verified"),
        ({}, {"key": new_key()}, "not signed by"),
        ({}, {"iss": "https://id.example.test"}, "is not a code from"),
        ({}, {"iss": None}, "is not a code from"),
        ({}, {"code": None}, "is not a code from"),
        ({}, {"code": "guessed"}, "invalid_grant"),
        ({}, {"error": "access_denied", "error_description": "<b>no"}, "access_denied: <b>no"),
        ({}, {"state": None}, "began in another browser"),
        ({}, {"state": "é; \r\n"}, "began in another browser"),
    ],
)
def test_a_wrong_answer_signs_nobody_in(provider, visitor, claims, answer, text):
    reply = sign_in(visitor, provider, account("reviewers", **claims), **answer)
    assert_refused(visitor, reply, text)


def test_an_answer_works_only_in_the_browser_that_asked(sso, provider, visitor, new_visitor):
    back = provider.authorize(begin_sign_in(visitor), account("reviewers"))
    other = new_visitor(sso)
    own_state = httpx.URL(begin_sign_in(other)).params["state"]
    assert_refused(other, other.get(back), "began in another browser")
    stolen_code = httpx.URL(back).copy_set_param("state", own_state)
    assert_refused(other, other.get(stolen_code), "invalid_grant")
    assert visitor.get(back).status_code == 303


def test_an_answer_works_once_even_after_signing_out(sso, provider, visitor, new_visitor):
    back = provider.authorize(begin_sign_in(visitor), account("reviewers"))
    copier = new_visitor(sso)
    copier.cookies.update(visitor.cookies)
    visitor.get(back)
    left_behind = new_visitor(sso)
    left_behind.cookies.update(visitor.cookies)
    assert who(left_behind)
    visitor.submit("/sign-out")
    assert who(left_behind) is None
    assert_refused(copier, copier.get(back), "has been used already")


def test_an_attempt_cannot_be_changed_or_kept_for_long(monkeypatch):
    attempt = Attempt.begin("/console/review")
    assert Attempt.resume(attempt.cookie, attempt.state) == attempt
    assert Attempt.resume(attempt.cookie + "2f", attempt.state) is None
    monkeypatch.setattr(time, "time", lambda: attempt.began_at + 601)
    assert Attempt.resume(attempt.cookie, attempt.state) is None
    renewed = attempt.cookie.replace(str(attempt.began_at), str(attempt.began_at + 600))
    assert Attempt.resume(renewed, attempt.state) is None


def test_several_tabs_can_sign_in_but_their_cookies_are_bounded(provider, visitor):
    person = account("reviewers")
    tabs = {page: begin_sign_in(visitor, page) for page in ("/console/review", "/console/staged")}
    for page, url in tabs.items():
        assert visitor.get(provider.authorize(url, person)).headers["location"] == page
    for _ in range(6):
        begin_sign_in(visitor, f"/console/record?q={'x' * 680}")
    assert 5000 < sum(len(each.name + each.value) for each in visitor.cookies.jar) < 7000


@pytest.mark.parametrize("page", ["https://example.test/", "//example.test", "/console/../v1"])
def test_only_a_page_of_the_console_is_returned_to(provider, visitor, page):
    reply = sign_in(visitor, provider, account("reviewers"), page)
    assert reply.headers["location"] == "/console/"


def test_claims_that_the_id_token_lacks_come_from_userinfo(sso, provider, new_visitor):
    def comes_in(in_id_token, **in_userinfo):
        person, visitor = account("reviewers"), new_visitor(sso)
        provider.userinfo = person | in_userinfo
        sign_in(visitor, provider, {"sub": person["sub"], **in_id_token})
        return who(visitor) is not None

    assert comes_in({})
    assert not comes_in({}, sub="someone else")
    assert not comes_in({"email": "unverified@example.test"})
    assert not comes_in({"email_verified": True}, email_verified=False)


def test_a_provider_that_is_down_lets_nobody_new_in(sso, provider, visitor, new_visitor):
    sign_in(visitor, provider, account("reviewers"))
    late = new_visitor(sso)
    back = provider.authorize(begin_sign_in(late), account("reviewers"))
    provider.down = True
    assert_refused(late, late.get(back), "cannot be reached", 503)
    assert_refused(late, late.get("/console/sign-in/start"), "cannot be reached", 503)
    assert who(visitor)
    assert late.sign_in(sso.token("approver")).status_code == 303


def test_a_sign_in_ends_when_an_admin_revokes_the_person_or_it_expires(sso, provider, visitor):
    person = account("reviewers")
    sign_in(visitor, provider, person)
    sso.admin.post(f"/v1/people/{person['email']}/revoke").raise_for_status()
    assert who(visitor) is None
    sign_in(visitor, provider, person)
    assert who(visitor) == f"{person['email']} · default"
    (file,) = sso.state_dir.glob("*.db")
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE sign_ins SET expires_at = expires_at - 8 * 3600 * 1000000")
    assert who(visitor) is None


@pytest.mark.extended
def test_a_changed_config_applies_to_those_who_are_signed_in(provider, new_visitor, tmp_path):
    def restart_with(config):
        gateway.stop()
        gateway.config_file.write_text(config)
        gateway.start()

    provider.down = True
    name_claim = 'name_claim = "preferred_username"'
    with sso_gateway(InProcessGateway, tmp_path, provider.issuer, name_claim) as gateway:
        provider.down = False
        kept, dropped, impostor = (new_visitor(gateway) for _ in range(3))
        sign_in(kept, provider, account("platform", preferred_username="Carol", floor=3))
        sign_in(dropped, provider, account("reviewers", preferred_username="dave"))
        assert provider.token_requests[0]["client_id"] == CLIENT_ID
        assert (who(kept), who(dropped)) == ("Carol · all tenants", "dave · default")
        gateway.client_for("ci", "agent")
        assert gateway.cli("token", "revoke", "ci").returncode == 0
        reply = sign_in(impostor, provider, account("reviewers", preferred_username="ci"))
        assert_refused(impostor, reply, "which is a token's name")

        mapping = 'mappings = [{ claims.floor = 3, role = "auditor", tenant = "third" }]'
        restart_with(sso_config(provider.issuer, gateway.url, name_claim, mapping))
        assert (who(kept), who(dropped)) == ("Carol · third", None)

        restart_with(sso_config(provider.issuer, "https://gate.example.test"))
        button = impostor.page("/sign-in").select_one("a.primary")
        assert button["href"] == "https://gate.example.test/console/sign-in/start"
        assert "; Secure" in impostor.get("/console/sign-in/start").headers["set-cookie"]

        restart_with("")
        assert who(kept) is None
        assert kept.get("/console/sign-in/start").status_code == 404
        assert kept.get("/.well-known/oauth-protected-resource").status_code == 404
        assert kept.get("/v1/sessions").headers["www-authenticate"] == "Bearer"


def test_a_browser_that_has_signed_in_queues_apart_from_its_address(visitor, provider, monkeypatch):
    sources, turn = [], Turns.turn
    monkeypatch.setattr(Turns, "turn", lambda self, who: sources.append(who) or turn(self, who))
    for _ in range(2):
        assert sign_in(visitor, provider, account("reviewers")).status_code == 303
    [cookie] = (each for each in visitor.cookies.jar if each.name == "callgate_browser")
    cookie.value = f"0{cookie.value}"
    sign_in(visitor, provider, account("reviewers"))
    assert [each.split()[0] for each in sources] == ["127.0.0.1", "browser", "127.0.0.1"]
