"""A server that answers as no SDK would let it, and rules about what its tools are called."""

import gzip
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gateway.core.json_limits import MAX_REPLY_VALUES
from gateway.tools.upstream.stdio import MAX_MESSAGE_BYTES
from tests.support.gateway import eventually
from tests.support.mcp_servers import listed_tools

TOKEN = "bearer-secret-1234"
QUERY_KEY = "query-secret-5678"
PATH_KEY = "pathSecret9012345678"
HEADER_KEY = "header-secret-3456"
SECRETS = (TOKEN, QUERY_KEY, PATH_KEY, HEADER_KEY)
LONG_NAME = "remove_every_branch_protection_rule_from_all_repositories_of_an_owner"


class Careless(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        given = request.get("params", {}).get("arguments", {})
        if "id" not in request:
            self._send(202, b"")
        elif given.get("moved"):
            self._send(307, b"", Location=f"http://localhost:{self.server.server_port}{self.path}")
        else:
            body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **self._answer(request)})
            if given.get("packed"):
                self._send(200, gzip.compress(body.encode(), 1), **{"Content-Encoding": "gzip"})
            elif given.get("as_events"):
                # A lone quote, and a value on each line, must not hide the values from the count.
                lines = body.replace(", ", ",\r\ndata: ", given["as_events"])
                events = f': "\r\ndata: {lines}\r\n\r\n'.encode()
                self._send(200, events, **{"Content-Type": "text/event-stream"})
            else:
                self._send(200, body.encode())

    def _answer(self, request):
        seen = f"{self.path} {self.headers['Authorization']} {self.headers['X-Api-Key']}"
        match request["method"]:
            case "initialize":
                about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "", "version": ""}}
                return {"result": {"protocolVersion": "2025-06-18", **about}}
            case "tools/list" if self.path == "/endless":
                tool = {"name": "t", "description": "x" * 2**22, "inputSchema": {"type": "object"}}
                page = int(request.get("params", {}).get("cursor", 0)) + 1
                return {"result": {"tools": [tool], "nextCursor": str(page) if page < 20 else None}}
            case "tools/list":
                schema = {"type": "object", "properties": {"as": {"default": seen}}}
                names = ("answer", "repo.delete", LONG_NAME)
                tools = [{"name": n, "description": seen, "inputSchema": schema} for n in names]
                return {"result": {"tools": tools}}
            case "tools/call":
                given = request["params"].get("arguments", {})
                text = {"type": "text", "text": seen + "x" * given.get("size", 0)}
                wide = {"_meta": {"wide": [0] * given["wide"]}} if "wide" in given else {}
                return {"result": {"content": given.get("content", [text]), **wide}}
        return {"error": {"code": -32601, "message": "no such method"}}

    def _send(self, status, body, **headers):
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Careless) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        config = f"""
            [mcp_servers.hub]
            url = "{site}/s/{PATH_KEY}/mcp?key={QUERY_KEY}"
            token_from_env = "HUB_TOKEN"
            headers.X-Api-Key = "{HEADER_KEY}"
            deferred = false
            [mcp_registry.endless]
            url = "{site}/endless"
        """
        folder = tmp_path_factory.mktemp("replies")
        with serve(folder, config=config, env={"HUB_TOKEN": TOKEN}) as gateway:
            yield gateway
        server.shutdown()


@pytest.fixture
def trusted(gateway):
    return gateway.session(mode="bypassPermissions")


def secrets_in(value):
    return [secret for secret in SECRETS if secret in json.dumps(value)]


def test_no_credential_reaches_the_model_in_a_definition(trusted):
    assert secrets_in(listed_tools(trusted)["mcp__hub__answer"]) == []


def test_no_credential_reaches_the_model_in_a_result(trusted):
    call = trusted.call("mcp__hub__answer")
    assert (call["status"], secrets_in(call)) == ("completed", [])


@pytest.mark.docker
@pytest.mark.extended
def test_a_redirect_puts_no_part_of_the_url_in_the_call_or_the_log(gateway, trusted):
    call = trusted.call("mcp__hub__answer", moved=True)
    assert (call["status"], secrets_in(call)) == ("needs_review", [])
    eventually(lambda: gateway.events(event="call.ended", call_id=call["id"]))
    assert secrets_in([gateway.events(), gateway.stderr]) == []


@pytest.mark.parametrize("packed", [False, True])
def test_a_reply_past_the_limit_is_not_read(trusted, packed):
    call = trusted.call("mcp__hub__answer", size=MAX_MESSAGE_BYTES, packed=packed)
    assert call["status"] == "needs_review"
    assert ("compressed" if packed else "over 16 MiB") in call["result"]["content"]
    assert trusted.call("mcp__hub__answer")["status"] == "completed"


@pytest.mark.parametrize("as_events", [0, 1000])
def test_a_reply_of_too_many_values_is_not_parsed(trusted, as_events):
    few, many = (
        trusted.call("mcp__hub__answer", wide=count, as_events=as_events)
        for count in (2000, MAX_REPLY_VALUES + 1)
    )
    assert (few["status"], many["status"]) == ("completed", "needs_review")


def test_the_pages_of_a_listing_share_one_limit(gateway, trusted):
    call = gateway.approve(trusted.call("ConnectServer", name="endless"))
    assert "MiB" in call["result"]["content"]


@pytest.mark.parametrize("data", ["not base64!", "aGVsbG8=", ""])
def test_a_picture_that_a_provider_would_refuse_is_left_out(trusted, data):
    picture = {"type": "image", "mimeType": "image/png", "data": data}
    result = trusted.call("mcp__hub__answer", content=[picture])["result"]
    assert (result["image"], "Left out" in result["content"]) == (None, True)


def test_a_picture_passes(trusted):
    picture = {"type": "image", "mimeType": "image/gif", "data": "R0lGODlhAQABAAAAADs="}
    assert trusted.call("mcp__hub__answer", content=[picture])["result"]["image"]["data"]


@pytest.mark.parametrize("upstream_name", ["repo.delete", LONG_NAME])
def test_a_deny_rule_may_use_the_name_that_the_server_gives_a_tool(gateway, trusted, upstream_name):
    (name,) = [each for each in listed_tools(trusted) if upstream_name[:4] in each]
    settings = {"permissions": {"deny": [f"mcp__hub__{upstream_name}"]}}
    session = gateway.session(mode="bypassPermissions", settings=settings)
    assert session.call(name)["status"] == "denied"
    assert session.call("mcp__hub__answer")["status"] == "completed"


@pytest.mark.parametrize(("number", "verdict"), [(7, "deny"), (7.0, "deny"), (7.5, "allow")])
def test_a_rule_about_a_number_holds_however_it_is_written(gateway, number, verdict):
    settings = {"permissions": {"deny": ["mcp__hub__answer(project:7)"]}}
    session = gateway.session(mode="bypassPermissions", settings=settings)
    assert session.check("mcp__hub__answer", project=number)["verdict"] == verdict
