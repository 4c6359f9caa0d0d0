"""Real programs in a sandbox, through a real gateway."""

import hashlib
import re

import pytest

from tests.sandboxes.egress.world import output, python, raw, run, settings
from tests.support.gateway import eventually

PIP = "pip install -q --disable-pip-version-check --retries 0 --no-compile --target /tmp/site"


def test_a_sandbox_has_no_interface_but_loopback(shell):
    assert output(shell, "tail -n +3 /proc/net/dev | cut -d: -f1").split() == ["lo"]


@pytest.mark.parametrize("host", ["pkgs.test", "PKGS.Test."])
def test_curl_reaches_an_allowed_host_with_and_without_tls(world, shell, host):
    urls = f"{world.secure.url(host, '/hello')} {world.plain.url(host, '/hello')}"
    assert output(shell, f"curl -sS {urls}") == "hellohello"


def test_tls_is_left_whole_for_a_host_with_no_credential(world, shell):
    result = run(shell, f"curl -sv {world.secure.url('pkgs.test', '/hello')}")
    assert "issuer: CN=Test CA" in result["stderr"]


def test_pip_installs_a_wheel(world, shell):
    index = world.secure.url("pkgs.test", "/simple")
    use = "PYTHONPATH=/tmp/site python3 -c 'import greeting; print(greeting.TEXT)'"
    assert output(shell, f"{PIP} --index-url {index} greeting && {use}") == "hello from a wheel\n"


@pytest.mark.parametrize(
    "command",
    [
        "curl -fsS {secure}/hello",
        "curl -fsS {plain}/hello",
        PIP + "-2 --index-url {secure}/simple greeting",
        "git clone {secure}/git/app.git /tmp/never",
        "git init -q /tmp/empty && git -C /tmp/empty fetch {secure}/git/app.git",
    ],
)
def test_an_unlisted_host_sees_nothing_and_the_model_learns_how_to_ask(world, shell, command):
    urls = {"secure": world.secure.url("unlisted.test"), "plain": world.plain.url("unlisted.test")}
    result = run(shell, command.format(**urls))
    assert result["is_error"]
    assert result["blocked_hosts"] == ["unlisted.test"]
    assert 'call RequestNetwork with {"host": "unlisted.test:' in result["content"]
    assert world.secure.connections == world.plain.connections == 0


@pytest.mark.parametrize(
    ("host", "why"), [("denied.test", "settings.json"), ("ruled.test", "ruled out")]
)
def test_a_denied_host_cannot_be_asked_for(world, shell, host, why):
    result = run(shell, f"curl -sS {world.secure.url(host, '/hello')}")
    assert why in result["content"] and "will not change that" in result["content"]
    assert world.secure.connections == 0
    assert shell.call("RequestNetwork", host=host, reason="packages")["status"] == "denied"


def test_a_refusal_is_told_to_its_own_call_alone(world, shell):
    assert run(shell, f"curl -s {world.plain.url('unlisted.test')}; true")["blocked_hosts"]
    following = run(shell, "echo next")
    assert following["blocked_hosts"] == [] and "Callgate" not in following["content"]


def test_an_ssh_remote_is_pointed_to_https(shell):
    result = run(shell, "git ls-remote git@git.test:team/app.git")
    assert result["is_error"] and "Use the HTTPS remote instead" in result["content"]


def test_request_network_opens_a_host_for_one_session_with_no_restart(world, shell, own_shell):
    curl = f"curl -fsS {world.secure.url('unlisted.test', '/hello')}"
    refused = run(own_shell, f"touch /tmp/same-sandbox; {curl}")
    host = re.search(r'"host": "(.*?)"', refused["content"])[1]
    asked = own_shell.call("RequestNetwork", host=host, reason="it has the docs")
    assert run(own_shell, curl)["is_error"]
    assert world.gateway.approve(asked)["status"] == "completed"
    assert output(own_shell, f"test -e /tmp/same-sandbox && {curl}") == "hello"
    assert host in own_shell.get()["boundary"]["hosts"]
    assert run(own_shell, f"curl -f {world.plain.url('unlisted.test', '/hello')}")["is_error"]
    assert run(shell, curl)["blocked_hosts"] == ["unlisted.test"]


def test_removing_a_rule_closes_its_connections_and_no_others(world, own_shell):
    world.gateway.change_settings(settings("unlisted.test"))
    try:
        kept = own_shell.start(f"curl -sSN {world.plain.url('pkgs.test', '/stall')}")
        cut = own_shell.start(f"curl -sSN {world.secure.url('unlisted.test', '/stall')}")
        eventually(lambda: world.secure.requests and world.plain.requests)
    finally:
        world.gateway.change_settings(settings())
    ended = world.gateway.ended(cut)
    assert (ended["status"], ended["result"]["blocked_hosts"]) == ("completed", ["unlisted.test"])
    assert "no longer allowed" in world.connections(own_shell)[0]["closed_by"]
    assert world.gateway.get(kept)["status"] == "running" and not world.plain.stream_ended


def test_ending_a_session_closes_its_connections(world):
    session = world.shell()
    session.start(f"curl -sSN {world.secure.url('pkgs.test', '/stall')}")
    eventually(lambda: world.secure.requests)
    session.end()
    eventually(lambda: world.secure.stream_ended)


def test_an_allow_that_a_denial_covers_is_warned_of(world):
    network = {"allowedDomains": ["pkgs.test"], "deniedDomains": ["*"]}
    world.gateway.change_settings({"sandbox": {"network": network}})
    try:
        log = world.gateway.folder / "log"
        eventually(lambda: re.search(r"pkgs\.test[^\n]* can never apply", log.read_text()))
    finally:
        world.gateway.change_settings(settings())


def test_an_allowed_name_for_the_gateways_own_loopback_is_refused(world):
    hosts = ["127.0.0.1", "localhost"]
    layer = {"sandbox": {"network": {"allowedDomains": [f"{h}:{world.plain.port}" for h in hosts]}}}
    session = world.shell(settings=layer)
    for host in (*hosts, "0x7f.1", "2130706433", "[::ffff:127.0.0.1]"):
        answer = raw(session, f"CONNECT {host}:{world.plain.port} HTTP/1.1\r\nHost: x\r\n\r\n")
        assert "internal address (loopback)" in answer["stdout"]
    assert world.plain.connections == 0
    session.end()


def test_servers_on_the_sandboxs_own_loopback_stay_reachable(shell):
    program = """
import http.server, subprocess, threading
server = http.server.HTTPServer(("127.0.0.1", 8000), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
subprocess.run(["curl", "-fsS", "http://localhost:8000/", "http://127.0.0.1:8000/"], check=True)
"""
    assert output(shell, python(program)).count("<h1>Directory listing") == 2


def test_a_tunnel_whose_hello_names_another_host_is_cut(world, shell):
    detour = f"--connect-to ::pkgs.test:{world.secure.port}"
    result = run(shell, f"curl -sS {detour} {world.secure.url('unlisted.test', '/hello')}")
    assert "its TLS hello names another host, unlisted.test" in result["content"]
    assert result["is_error"] and not world.secure.requests
    assert world.connections(shell, host="pkgs.test", verdict="deny", bytes=0)


def test_each_request_on_a_kept_connection_is_judged(world, shell):
    requests = [
        f"GET {world.plain.url(host, '/hello')} HTTP/1.1\r\nHost: {host}\r\n\r\n"
        for host in ("pkgs.test", "pkgs.test", "unlisted.test")
    ]
    answers = raw(shell, "".join(requests))["stdout"]
    assert re.findall(r"HTTP/1.1 (\d+)", answers) == ["200", "200", "403"]
    assert (world.plain.connections, len(world.plain.requests)) == (1, 2)


@pytest.mark.parametrize(
    ("request_text", "status"),
    [
        ("GET {url}/hello HTTP/1.1\r\nHost: unlisted.test\r\n\r\n", 403),
        ("GET {url}/hello HTTP/1.1\r\nHost: pkgs.test\r\nHost: unlisted.test\r\n\r\n", 400),
        ("GET http://pkgs.test@unlisted.test:{port}/ HTTP/1.1\r\nHost: pkgs.test\r\n\r\n", 403),
        ("GET /hello HTTP/1.1\r\nHost: pkgs.test:{port}\r\n\r\n", 400),
        ("GET ftp://pkgs.test:{port}/ HTTP/1.1\r\nHost: pkgs.test\r\n\r\n", 400),
        ("CONNECT pkgs.test HTTP/1.1\r\nHost: pkgs.test\r\n\r\n", 400),
        ("CONNECT pkgs.test:70000 HTTP/1.1\r\nHost: pkgs.test\r\n\r\n", 400),
        ("\x05\x01\x00", 400),
        pytest.param("GET {url}/ HTTP/1.1\r\nX: " + "a" * 70_000, 400, id="endless-head"),
    ],
)
def test_a_misleading_or_malformed_request_goes_nowhere(world, shell, request_text, status):
    text = request_text.format(url=world.plain.url("pkgs.test"), port=world.plain.port)
    assert raw(shell, text)["stdout"].startswith(f"HTTP/1.1 {status}")
    assert world.plain.connections == 0


def test_a_body_has_one_framing_and_hop_headers_stay_behind(world, shell):
    raw(
        shell,
        f"POST {world.plain.url('pkgs.test', '/hello')} HTTP/1.1\r\nHost: pkgs.test\r\n"
        "Connection: close\r\nProxy-Authorization: x\r\n"
        "Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n",
    )
    [request] = world.plain.requests
    assert (request.body, sorted(request.headers)) == (b"abc", ["Host", "Transfer-Encoding"])


def test_a_websocket_passes(world, shell):
    upgrade = "Host: pkgs.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    opening = f"GET {world.plain.url('pkgs.test', '/socket')} HTTP/1.1\r\n{upgrade}"
    assert raw(shell, opening, "ping\n")["stdout"].endswith("\r\n\r\nPING\n")


def test_a_server_that_hangs_up_is_a_502_unless_the_connection_was_kept(world, shell):
    hello, hangup = (world.plain.url("pkgs.test", path) for path in ("/hello", "/hangup"))
    result = run(shell, f"curl -fsS {hangup}")
    assert "502" in result["stderr"] and "without answering" in result["content"]
    assert result["blocked_hosts"] == []
    world.forget()
    run(shell, f"curl -s {hello} {hangup}")
    assert [request.target for request in world.plain.requests] == ["/hello", "/hangup", "/hangup"]


@pytest.mark.parametrize(
    ("server", "host"), [("secure", "pkgs.test"), ("plain", "pkgs.test"), ("secure", "api.test")]
)
def test_large_bodies_arrive_whole_in_both_directions(world, shell, server, host):
    site = getattr(world, server)
    digest, size = output(
        shell,
        "head -c 5000000 /dev/urandom >/tmp/up && sha256sum </tmp/up | cut -c-64 &&"
        f"curl -fsS -T /tmp/up '{site.url(host, '/zeros?bytes=8388608')}' | wc -c",
    ).split()
    assert (digest, size) == (hashlib.sha256(site.requests[0].body).hexdigest(), "8388608")


def test_a_reader_that_stops_holds_up_its_server_and_no_other_call(world, own_shell):
    url = world.secure.url("pkgs.test", f"/zeros?bytes={2**30}")
    own_shell.start(f"curl -sS '{url}' | sleep 100")
    eventually(lambda: world.secure.streamed)
    seen = 0
    while seen != (seen := world.secure.streamed):
        assert (
            output(own_shell, f"sleep 0.2; curl -s {world.plain.url('pkgs.test', '/hello')}")
            == "hello"
        )
    # The kernel's socket buffers hold nearly all of it.
    assert seen < 64 * 2**20


def test_each_connection_is_one_event(world, own_shell):
    url = world.secure.url("pkgs.test", "/zeros?bytes=65536")
    run(own_shell, f"curl -s '{url}' '{url}' >/dev/null; curl {world.plain.url('unlisted.test')}")
    allowed, refused = sorted(world.connections(own_shell, 2), key=lambda event: event["host"])
    assert {
        "host": "pkgs.test",
        "port": world.secure.port,
        "verdict": "allow",
    }.items() <= allowed.items()
    assert allowed["address"] == "127.0.0.1"
    assert 131072 < allowed["bytes_received"] < allowed["bytes"] < 140_000
    assert (refused["host"], refused["verdict"], refused["bytes"]) == ("unlisted.test", "deny", 0)


def test_connections_past_the_limit_are_refused_with_the_key_to_raise(own_shell):
    program = """
import socket
held = [socket.create_connection(("127.0.0.1", 3128)) for _ in range(21)]
print(held[-1].recv(12).decode())
"""
    result = run(own_shell, python(program))
    assert result["stdout"] == "HTTP/1.1 503\n"
    assert "egress.max_session_connections" in result["content"]


def test_the_upstream_proxy_is_given_the_checked_address_and_its_password(world, shell):
    assert output(shell, "curl -sS https://far.test/hello http://far.test/hello") == "hellohello"
    seen = [
        (each.target, each.headers["Proxy-Authorization"]) for each in world.company_proxy.requests
    ]
    login = "Basic bWU6cGFzc0B3b3Jk"
    assert seen == [("127.0.0.1:443", login), ("127.0.0.1:80", login)]
    assert "Proxy-Authorization" not in world.plain.requests[0].headers


def test_a_tunnel_to_port_80_is_read_as_http(world, shell):
    assert output(shell, "curl -sS --proxytunnel http://far.test/hello") == "hello"
    fronted = run(shell, "curl -sS --proxytunnel -H 'Host: unlisted.test' http://far.test/hello")
    assert "Host header names another host" in fronted["stdout"]
    assert "plain HTTP alone" in run(shell, "curl -sS https://far.test:80/hello")["content"]
    assert len(world.plain.requests) == 1


@pytest.mark.parametrize(("server", "host"), [("plain", "pkgs.test"), ("secure", "api.test")])
def test_a_program_that_gives_up_on_a_silent_server_frees_its_connection(
    world, own_shell, server, host
):
    site = getattr(world, server)
    opening = f"import urllib.request as web; web.urlopen({site.url(host, '/stall')!r}).readline()"
    output(own_shell, python(opening))
    eventually(lambda: site.stream_ended)
    assert world.connections(own_shell, host=host, verdict="allow")
