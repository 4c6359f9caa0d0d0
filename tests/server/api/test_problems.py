import http.client
import json

import pytest

from gateway.server.api.reservations import MAX_BODY_BYTES

LS = {"tool": "Bash", "input": {"command": "ls"}}


@pytest.fixture
def session(gateway):
    return gateway.session()


def calls_in(session):
    return session.client.get("/v1/calls", params={"session_id": session.id}).json()["items"]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ('{"input": {}}', "tool"),
        ('{"tool": "Shell", "input": {}}', "tool"),
        ('{"tool": "Bash", "input": []}', "input"),
        ('{"tool": "Bash", "input": {}}', "input.command"),
        ('{"tool": "Bash", "input": {"command": 1}}', "input.command"),
        ('{"tool": "Bash", "input": {"command": "ls\\u0000"}}', "input.command"),
        ('{"tool": "Bash", "input": {"command": "ls", "timeout": -1}}', "input.timeout"),
        ('{"tool": "Bash", "input": {"command": "ls"}, "mode": "plan"}', "mode"),
        ('{"tool": "Bash", "input": {"command": "\\ud800"}}', "body"),
        ('{"tool": "Bash", "input": {"command": "ls", "timeout": NaN}}', "body"),
        ('{"tool": "Bash",', "body"),
        ("", "body"),
        pytest.param("[" * 100_000, "body", id="deep"),
    ],
)
def test_bad_input_names_its_field_and_leaves_no_call(session, body, field):
    reply = session.client.post(f"{session.path}/calls", content=body)
    assert reply.headers["content-type"] == "application/problem+json"
    assert (reply.status_code, reply.json()["field"]) == (422, field)
    assert calls_in(session) == []


def test_a_body_is_json_whatever_curl_calls_it_and_after_a_byte_order_mark(session):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    body = json.dumps(LS).encode("utf-8-sig")
    reply = session.client.post(f"{session.path}/calls", content=body, headers=form)
    assert reply.json()["status"] == "completed"


def test_a_body_past_the_limit_is_refused_before_it_is_sent(gateway, session):
    connection = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=60)
    headers = {
        "Authorization": gateway.agent.headers["Authorization"],
        "Content-Length": MAX_BODY_BYTES + 1,
    }
    connection.request("POST", f"{session.path}/calls", headers=headers)
    assert connection.getresponse().status == 413
    connection.close()


def test_a_stranger_and_a_wrong_address_get_problems_too(gateway):
    replies = [
        gateway.client("wrong").get("/v1/sessions"),
        gateway.agent.get("/v1/nothing"),
        gateway.agent.post("/v1/sessions/ses_absent/calls", json=LS),
        gateway.agent.put("/v1/sessions"),
    ]
    assert [reply.json()["status"] for reply in replies] == [401, 404, 404, 405]


def test_the_examples_in_the_openapi_document_are_accepted(gateway, session):
    gateway.script("ls -la", stdout="total 0\n")
    schemas = gateway.agent.get("/openapi.json").json()["components"]["schemas"]
    for schema, path in (("NewSession", "/v1/sessions"), ("NewCall", f"{session.path}/calls")):
        replies = [gateway.agent.post(path, json=each) for each in schemas[schema]["examples"]]
        assert {reply.is_success for reply in replies} == {True}


def test_a_wrong_method_is_told_every_right_one(session):
    reply = session.client.put(session.path)
    assert (reply.status_code, reply.headers["allow"]) == (405, "DELETE, GET, PATCH")


def test_only_a_boolean_chooses_the_wider_rules(gateway, session):
    reply = gateway.answer(session.bash("touch a"), scope="session", wider=1)
    assert (reply.status_code, reply.json()["field"]) == (422, "wider")
