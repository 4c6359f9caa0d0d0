"""Chromium and the MCP SDK sign in through Canaille, to a real gateway with real containers."""

import asyncio
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial

import httpx
import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth, RegisteredClient, ServerSettings
from mcp.client.streamable_http import streamable_http_client
from playwright.sync_api import expect

from tests.server.console.chromium import running_chromium
from tests.support.gateway import PATIENCE_S, Gateway
from tests.support.mcp_client import call_of, text_of
from tests.support.openid import CLIENT_ID, encoded, recorded, sso_gateway
from tests.support.ports import free_port
from tests.support.real_provider import SCOPES, real_provider

pytestmark = [pytest.mark.docker, pytest.mark.extended]
expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def canaille(tmp_path_factory, port):
    with real_provider(tmp_path_factory.mktemp("canaille"), f"http://127.0.0.1:{port}") as provider:
        yield provider


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, canaille, port):
    folder, env = tmp_path_factory.mktemp("sso"), {"CALLGATE_OIDC__CLIENT_SECRET": canaille.secret}
    keys = f'scopes = "{SCOPES}"'
    with sso_gateway(Gateway, folder, canaille.issuer, keys, port=port, env=env) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def browser():
    with running_chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        yield context.new_page()


def go_to_provider(page, url):
    page.goto(url)
    page.get_by_role("link", name="Continue with localhost").click()


def status(gateway, token):
    return gateway.client(token).get("/v1/sessions").status_code


def test_a_link_leads_through_the_provider_to_a_real_approval(gateway, canaille, page):
    session = gateway.session(gateway.client(canaille.access_token("alice")))
    call = session.bash("touch approved-after-sso")
    link = f"{gateway.url}/console/approvals/{call['approval_id']}"
    go_to_provider(page, link)
    canaille.log_in(page, "alice")
    expect(page).to_have_url(link)
    page.get_by_role("button", name="Apply the changes").click()
    expect(page.get_by_text("Approved by alice@example.test")).to_be_visible()
    assert gateway.ended(call)["status"] == "completed"
    assert (gateway.workspace / "approved-after-sso").exists()
    assert session.get()["acts_for"] == ["alice@example.test"]
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in to Callgate")).to_be_visible()
    left = [each["name"] for each in page.context.cookies() if each["name"].startswith("callgate")]
    assert left == ["callgate_browser"]  # It only gives a known browser its own place in the queue.

    # The provider checks PKCE: it refuses the gateway's verifier for any other challenge.
    start = page.request.get(f"{gateway.url}/console/sign-in/start", max_redirects=0)
    asked = httpx.URL(start.headers["location"])
    assert asked.params["client_id"] == CLIENT_ID
    page.goto(str(asked.copy_set_param("code_challenge", "A" * 43)))
    expect(page.get_by_role("alert")).to_contain_text("invalid_grant: Code challenge failed")


def test_an_unmapped_user_gets_nothing(gateway, canaille, page):
    go_to_provider(page, f"{gateway.url}/console")
    canaille.log_in(page, "bob")
    expect(page.get_by_role("alert")).to_contain_text("has no access to Callgate")
    assert page.request.get(f"{gateway.url}/console/sessions", max_redirects=0).status == 303
    page.get_by_role("link", name="Use another account").click()
    expect(page.locator("[name=password]")).to_be_visible()
    assert status(gateway, canaille.access_token("bob")) == 403
    assert len(recorded(gateway, "auth.refused", subject="bob")) == 2


def test_the_mcp_sdk_finds_the_provider_from_a_401_and_signs_in(gateway, canaille, page):
    url, tokens = f"{gateway.url}/mcp", []

    async def note_token(reply):
        tokens.append(reply.request.headers.get("authorization", "").removeprefix("Bearer "))

    async def use_a_tool(open_url):
        settings = ServerSettings(
            client=RegisteredClient(issuer=canaille.issuer, client_id="editor"),
            redirect_uri=canaille.editor_redirect,
            allow_fixed_redirect_uri=True,
        )
        auth = BrowserAuth(
            "editor",
            server_settings={url: settings},
            http_client_factory=partial(httpx2.AsyncClient, trust_env=False),
            open_url=open_url,
        )
        options = {"timeout": PATIENCE_S, "trust_env": False, "headers": {"Callgate-Wait": "80"}}
        async with (
            httpx2.AsyncClient(
                auth=auth, event_hooks={"response": [note_token]}, **options
            ) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            return await client.call_tool("Bash", {"command": "echo hi"})

    # Playwright has this thread's event loop.
    with ThreadPoolExecutor(1) as thread:
        opened = Future()

        async def open_url(address):
            opened.set_result(address)

        using = thread.submit(asyncio.run, asyncio.wait_for(use_a_tool(open_url), PATIENCE_S))
        wait([opened, using], return_when=FIRST_COMPLETED)
        assert opened.done(), using.result()
        page.goto(opened.result())
        canaille.log_in(page, "alice")
        result = using.result()
    assert text_of(result).strip() == "hi"
    assert gateway.get(call_of(result))["principal"] == "alice@example.test"
    assert gateway.client(tokens[-1]).get("/v1/approvals").status_code == 403


def test_expired_unsigned_and_wrong_audience_tokens_get_401(gateway, canaille):
    good = canaille.access_token("alice")
    assert status(gateway, good) == 200
    for token, words in (
        (canaille.access_token("alice", "late"), "has expired"),
        (f"{encoded({'alg': 'none'})}.{good.split('.')[1]}.", "algorithm is `none`"),
        (canaille.access_token("alice", "other"), "audience is `other`"),
    ):
        reply = gateway.client(token).get("/v1/sessions")
        assert (reply.status_code, words in reply.text) == (401, True), reply.text


def test_nobody_new_gets_in_while_it_is_down_and_old_keys_end_when_it_rotates(
    gateway, canaille, page
):
    accepted, unseen = canaille.access_token("alice"), canaille.access_token("alice")
    assert status(gateway, accepted) == 200
    canaille.stop()
    assert (status(gateway, unseen), status(gateway, accepted)) == (503, 200)
    go_to_provider(page, f"{gateway.url}/console")
    expect(page.get_by_role("alert")).to_contain_text("The OpenID provider cannot be reached")
    assert gateway.agent.get("/v1/sessions").status_code == 200
    canaille.start()
    assert status(gateway, canaille.access_token("alice")) == 200
    assert (status(gateway, unseen), status(gateway, accepted)) == (401, 401)
