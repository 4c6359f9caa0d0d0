"""Bodies that are wide, many or slow, and replies that nobody reads."""

import asyncio
import http.client
import json
import socket
from collections import defaultdict
from contextlib import ExitStack, closing

import pytest
from starlette.requests import Request

from gateway.core.errors import OverCapacity
from gateway.core.fair_share import Shares
from gateway.core.identity import Principal, Role
from gateway.server.api import budget, reservations
from gateway.server.api.budget import PRINCIPAL_BYTES, Budget
from tests.server.console.visitor import Visitor
from tests.support.gateway import PATIENCE_S, eventually

MEGABYTE = "x" * 2**20


@pytest.fixture(autouse=True)
def no_resting(monkeypatch):
    """What a tenant did in an earlier test must not make it wait in this one."""
    monkeypatch.setattr(budget, "shares", Shares())


@pytest.fixture
def begin(gateway):
    """Sends a request's head and the start of its body, and leaves it at that."""
    with ExitStack() as stack:

        def begin(client, path, length, start=b"", method="POST"):
            connection = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=PATIENCE_S)
            stack.enter_context(closing(connection))
            connection.connect()
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
            headers = {"Authorization": client.headers["Authorization"], "Content-Length": length}
            connection.request(method, path, start, headers)
            return connection

        yield begin


def checked(session):
    body = {"tool": "Write", "input": {"file_path": "a", "content": MEGABYTE}}
    return session.client.post(f"{session.path}/check", json=body)


@pytest.mark.parametrize("path", ["/v1/sessions", "/mcp"])
def test_a_body_of_tiny_values_is_refused_long_before_its_end(gateway, begin, path):
    reply = begin(gateway.agent, path, 30_000_000, b"[" + b"{}," * 60_000).getresponse()
    assert reply.status == 413 and "100,000 JSON values" in json.load(reply)["detail"]


def test_a_body_of_no_stated_length_is_counted_too(gateway):
    assert gateway.agent.post("/v1/sessions", content=[b"{}," * 1000] * 60).status_code == 413


def test_punctuation_in_a_file_is_only_text(gateway):
    decision = gateway.session().check("Write", file_path="a", content='{"a":[]},\\' * 100_000)
    assert decision["verdict"] == "ask"


@pytest.mark.parametrize(
    "body",
    [
        {"tool": MEGABYTE, "input": {}},
        {"tool": "Bash", "input": {}, MEGABYTE: 1},
        {"tool": "Bash", "input": {"command": "ls", MEGABYTE: 1}},
        {"tool": "Bash", "input": dict.fromkeys(map(str, range(50_000)))},
        {"tool": "WebFetch", "input": {"url": MEGABYTE}},
        {"tool": "apply_patch", "input": {"input": f"*** Begin Patch\n{MEGABYTE}\n*** End Patch"}},
        dict.fromkeys(map(str, range(50_000))),
    ],
    ids=range(7),
)
def test_an_error_does_not_repeat_a_huge_input(gateway, body):
    reply = gateway.agent.post(f"{gateway.session().path}/calls", json=body)
    assert reply.status_code == 422 and len(reply.content) < 2000


def test_a_sessions_settings_may_be_no_larger_than_a_file(gateway):
    settings = {"permissions": {"deny": [f"Bash({MEGABYTE})"] * 3}}
    reply = gateway.agent.post("/v1/sessions", json={"settings": settings})
    assert reply.status_code == 422 and "as a file may" in reply.text


def test_the_consoles_forms_have_limits(gateway):
    with Visitor(gateway.url) as visitor:
        assert visitor.sign_in("x" * 20_000).status_code == 413
        visitor.sign_in(gateway.token("approver"))
        assert visitor.post("/console/try", content=b"&" * 10_000).status_code == 413
        wide = visitor.submit("/try", tool="json", text="[" + "0," * 150_000)
        assert wide.status_code == 413 and "JSON values" in wide.text


def test_a_stalled_body_holds_up_only_its_own_senders_large_ones(gateway, begin, monkeypatch):
    monkeypatch.setattr(budget, "MAX_WAIT_S", 0.05)
    slow, other = (gateway.session(gateway.client_for(name, "agent", name)) for name in "ab")
    stalled = begin(slow.client, "/v1/sessions", PRINCIPAL_BYTES, b" ")
    eventually(lambda: checked(slow).status_code == 429)
    assert checked(other).status_code == 200
    assert slow.bash("echo hi")["status"] == "completed"
    stalled.close()
    eventually(lambda: checked(slow).status_code == 200)


def test_a_body_that_stops_arriving_is_given_up(gateway, begin, monkeypatch):
    monkeypatch.setattr(reservations, "PATIENCE_S", 0.05)
    assert begin(gateway.agent, "/v1/sessions", 100, b"{").getresponse().status == 408


def test_a_reply_that_is_not_read_counts_until_it_is_given_up(gateway, begin, monkeypatch):
    session = gateway.session(gateway.client_for("deaf", "agent", "deaf"))
    call = session.call("Write", file_path="a", content=MEGABYTE * 9)
    monkeypatch.setattr(budget, "PRINCIPAL_BYTES", 19 * 2**19)
    monkeypatch.setattr(reservations, "_time_for", lambda size: 0.3 if size > 2**23 else PATIENCE_S)
    unread = begin(session.client, f"/v1/calls/{call['id']}", 0, method="GET").getresponse()
    # It fits only once the reply has been given up.
    assert checked(session).status_code == 200
    with pytest.raises(http.client.IncompleteRead):
        unread.read()


def test_an_agents_requests_never_keep_its_approver_from_answering(gateway, begin, monkeypatch):
    monkeypatch.setattr(budget, "MAX_WAIT_S", 0.05)
    monkeypatch.setattr(budget, "TENANT_BYTES", PRINCIPAL_BYTES)
    session = gateway.session()
    call = session.call("Write", file_path="a", content=MEGABYTE)
    begin(gateway.agent, "/v1/sessions", PRINCIPAL_BYTES, b" ")
    eventually(lambda: checked(session).status_code == 429)
    assert gateway.answer(call, "deny").status_code == 200


async def test_a_body_of_no_stated_length_keeps_only_its_size(monkeypatch):
    monkeypatch.setattr(budget, "MAX_WAIT_S", 0)
    shared, sender = Budget(), agent("a", "t")
    reservation = reservations.Reservation(defaultdict(lambda: shared))

    async def receive():
        return {"type": "http.request", "body": MEGABYTE.encode()}

    await reservation.belongs_to(sender)
    request = Request({"type": "http", "headers": []}, receive)
    await reservation.read(request, reservations.MAX_BODY_BYTES, is_json=False)
    await shared.take(sender, PRINCIPAL_BYTES - len(MEGABYTE))
    with pytest.raises(OverCapacity):
        await shared.take(sender, 1)


async def test_replies_that_others_leave_unread_refuse_no_tenant(monkeypatch):
    monkeypatch.setattr(budget, "MAX_WAIT_S", 0)
    shared = Budget()
    shared.add(agent("a", "deaf"), 10 * PRINCIPAL_BYTES)
    await shared.take(agent("a", "modest"), PRINCIPAL_BYTES)
    shared.add(agent("a", "deaf too"), 10 * PRINCIPAL_BYTES)
    await shared.take(agent("a", "third"), budget.ASSURED_BYTES)
    with pytest.raises(OverCapacity):
        await shared.take(agent("a", "third"), 1)


def agent(name, tenant):
    return Principal(name=name, role=Role.AGENT, tenant=tenant)


async def test_a_tenants_many_tokens_leave_room_for_another_and_take_turns():
    shared = Budget()
    takers = [agent(f"t{number}", "greedy") for number in range(5)]
    taking = [asyncio.create_task(shared.take(each, PRINCIPAL_BYTES)) for each in takers]
    await taking[0]
    await shared.take(agent("a", "modest"), PRINCIPAL_BYTES)
    for turn, taker in enumerate(takers):
        await taking[turn]
        assert sum(each.done() for each in taking) == turn + 1
        shared.give_back(taker, PRINCIPAL_BYTES)


async def test_only_so_many_may_wait_and_one_that_leaves_frees_its_place(monkeypatch):
    monkeypatch.setattr(budget, "MAX_WAITING", 2)
    shared, sender = Budget(), agent("a", "t")
    await shared.take(sender, PRINCIPAL_BYTES)
    first, second = (asyncio.create_task(shared.take(sender, 1)) for _ in range(2))
    await asyncio.sleep(0)
    with pytest.raises(OverCapacity):
        await shared.take(sender, 1)
    first.cancel()
    shared.give_back(sender, PRINCIPAL_BYTES)
    await second


async def test_a_tenant_that_is_past_its_share_of_time_rests_first(monkeypatch):
    shares = Shares(lambda: 100)
    monkeypatch.setattr(budget, "shares", shares)
    monkeypatch.setattr(budget, "MAX_WAIT_S", 0.01)
    shares.note_call("modest")
    shares.charge("greedy", 5)
    await Budget().take(agent("a", "modest"), 1)
    with pytest.raises(OverCapacity):
        await Budget().take(agent("a", "greedy"), 1)
