"""Secrets that reach their server and nothing else."""

import json
import subprocess

import pytest

from gateway.core.errors import ConfigError
from gateway.core.sessions import Mode, Session, Workspace
from gateway.sandboxes.egress.config import EgressConfig
from gateway.sandboxes.egress.credentials import Credentials
from tests.sandboxes.egress.world import GIT_AUTHORIZATION, GIT_PASSWORD, SECRET, output, run

COMMIT = "head -c 2000000 /dev/urandom >data && git add data && git commit -qm 'Add data'"


def git(*arguments):
    return subprocess.check_output(["git", *map(str, arguments)], text=True)


def authorizations(server):
    return [request.headers.get_all("Authorization") for request in server.requests]


@pytest.mark.extended
def test_git_clones_and_pushes_with_a_credential_that_it_never_has(world, shell):
    git("init", "-q", "--bare", repository := world.secure.git_root / "app.git")
    url = world.secure.url("git.test", "/git/app.git")
    push = f"git clone -q {url} /tmp/app && cd /tmp/app && {COMMIT} && git push -q origin HEAD:main"
    output(shell, f"({push})")
    assert git("-C", repository, "log", "--format=%s", "main") == "Add data\n"
    output(shell, f"git clone -q -b main {url} /tmp/again && cmp /tmp/app/data /tmp/again/data")
    assert run(shell, f"git ls-remote {url.replace('git.test', 'pkgs.test')}")["is_error"]


def test_rego_can_allow_fetch_and_refuse_push(world, shell):
    git("init", "-q", "--bare", repository := world.secure.git_root / "mirrored.git")
    url = world.secure.url("mirror.test", "/git/mirrored.git")
    output(shell, f"git clone -q {url} /tmp/mirrored && (cd /tmp/mirrored && {COMMIT})")
    result = run(shell, "git -C /tmp/mirrored push origin HEAD:main")
    assert result["is_error"] and "the mirror is read-only" in result["content"]
    assert git("-C", repository, "for-each-ref") == ""


@pytest.mark.parametrize(
    "path",
    [
        "/a/git-receive-pack?x",
        "/a/git-%72eceive-pack",
        "/a/b/../git-receive-pack",
        "/a/git-receive-pack/b/%2e%2e%2f",
        "/hello?force=%31",
    ],
)
def test_no_other_spelling_slips_past_a_rule_on_the_request(world, shell, path):
    result = run(shell, f"curl -sS --path-as-is -d x '{world.secure.url('mirror.test', path)}'")
    assert result["blocked_hosts"] == ["mirror.test"] and world.secure.connections == 0


def test_the_server_gets_the_judged_request_and_one_credential(world, shell):
    headers = "-H 'Authorization: mine' -H 'X_HTTP_Method_Override: DELETE'"
    url = world.secure.url("api.test", "/x/..//%68ello?a=1")
    assert output(shell, f"curl -sS --path-as-is {headers} '{url}'") == "hello"
    [request] = world.secure.requests
    assert request.target == "/hello?a=1" and "DELETE" not in str(request.headers)
    assert authorizations(world.secure) == [[f"Bearer {SECRET}"]]


@pytest.mark.parametrize("path", ["/echo", "/echo?coding=gzip"])
def test_a_secret_that_the_server_repeats_is_blanked(world, shell, path):
    answer = output(shell, f"curl -sSi --compressed '{world.secure.url('api.test', path)}'")
    assert answer.count(f"Bearer {'*' * len(SECRET)}") == 2 and SECRET not in answer


def test_an_answer_that_cannot_be_scrubbed_is_not_passed_on(world, shell):
    answer = output(shell, f"curl -sS '{world.secure.url('api.test', '/echo?coding=br')}'")
    assert "compressed its answer" in answer


def test_events_stream_through_without_waiting_for_more(world, own_shell):
    url = world.secure.url("api.test", "/stall")
    assert output(own_shell, f"head -n 1 < <(curl -sN {url})") == "data: first\n"


def test_the_secret_does_not_follow_a_redirect(world, shell):
    url = world.secure.url("api.test", f"/redirect?to={world.secure.url('other.test', '/hello')}")
    assert output(shell, f"curl -sS --location-trusted '{url}'") == "hello"
    assert authorizations(world.secure) == [[f"Bearer {SECRET}"], None]


@pytest.mark.parametrize(
    "options",
    [
        "-H 'Host: other.test'",
        "-H 'Host: api.test:1'",
        "--request-target https://other.test:{port}/echo",
        "-X TRACE",
        "-X get",
    ],
)
def test_a_request_that_could_carry_the_secret_elsewhere_is_refused(world, shell, options):
    options = options.format(port=world.secure.port)
    result = run(shell, f"curl -sS {options} {world.secure.url('api.test', '/echo')}")
    assert result["blocked_hosts"] == ["api.test"] and world.secure.connections == 0


def test_a_server_that_cannot_prove_its_name_gets_nothing(world, shell):
    answer = output(shell, f"curl -sSk {world.secure.url('impostor.test', '/echo')}")
    assert "its certificate is not trusted" in answer and not world.secure.requests


def test_a_program_with_roots_of_its_own_is_told_which_to_trust(world, shell):
    roots = "--cacert /etc/ssl/certs/ca-certificates.crt"
    result = run(shell, f"curl -sS {roots} {world.secure.url('api.test', '/hello')}")
    assert "must trust the roots in $SSL_CERT_FILE" in result["content"]


def test_plain_http_carries_the_secret_to_a_pinned_host_alone(world, shell):
    output(shell, f"curl -fsS {world.plain.url('api.test', '/hello')}")
    assert authorizations(world.plain) == [[f"Bearer {SECRET}"]]
    config = EgressConfig(credentials={"api.test": {"from_env": "TOKEN"}})
    unpinned = Credentials(config, {"TOKEN": SECRET}).find("api.test", 80)
    session = Session("ses_1", "default", "agent", Workspace("w", "default"), Mode.DEFAULT)
    assert unpinned.serves(session, tls=True) and not unpinned.serves(session, tls=False)


@pytest.mark.parametrize(
    ("name", "tenant", "key"),
    [("ci", "default", SECRET), ("intern", "default", None), ("ci", "stranger", None)],
)
def test_a_credential_is_lent_to_its_own_principals_and_tenant(world, name, tenant, key):
    gateway = world.gateway
    session = gateway.session(gateway.client_for(name, "agent", tenant))
    call = session.bash(f"curl -sS {world.secure.url('team.test', '/hello')}")
    gateway.admin.post(f"/v1/approvals/{call['approval_id']}", json={"verdict": "allow"})
    assert gateway.ended(call)["result"]["stdout"] == "hello"
    assert world.secure.requests[0].headers["X-Key"] == key
    session.end()


def test_the_secret_is_in_no_sandbox_result_log_or_database(world, own_shell):
    urls = " ".join(world.secure.url(host, "/echo") for host in ("api.test", "git.test"))
    look = "env; cat /run/callgate/*.pem /proc/[0-9]*/{environ,cmdline} 2>/dev/null | tr -d '\\0'"
    results = [run(own_shell, command) for command in (f"curl -sSv {urls}", look)]
    assert authorizations(world.secure) == [[f"Bearer {SECRET}"], [GIT_AUTHORIZATION]]
    for event in world.connections(own_shell, 2):
        assert event["credential_sent"] and event["requests"] == ["GET /echo"]
    files = [path for path in world.gateway.folder.rglob("*") if path.is_file()]
    files = [path for path in files if path.stat().st_size]  # A mask is empty, and unreadable.
    assert {"callgate.db", "log"} <= {path.name for path in files}
    containers = [each.client.api.inspect_container(each.id) for each in world.gateway.containers()]
    places = [json.dumps([results, containers]).encode(), *(path.read_bytes() for path in files)]
    for secret in (SECRET, GIT_PASSWORD, GIT_AUTHORIZATION.split()[1]):
        assert not any(secret.encode() in place for place in places)
    assert run(own_shell, "grep -rl 'PRIVATE KEY' /run/callgate")["exit_code"] == 1


@pytest.mark.parametrize("value", ["", " \n", "two\nlines"])
def test_an_unusable_secret_stops_the_start_and_is_not_quoted(value):
    config = EgressConfig(credentials={"api.test": {"from_env": "TOKEN"}})
    with pytest.raises(ConfigError, match=r'"api\.test": the variable TOKEN') as raised:
        Credentials(config, {"TOKEN": value})
    assert "two" not in raised.value.detail


def test_a_credential_with_a_port_is_for_that_port_alone():
    config = EgressConfig(credentials={"API.test:8443": {"from_env": "TOKEN"}})
    credentials = Credentials(config, {"TOKEN": SECRET})
    assert credentials.find("api.test", 8443)
    assert not credentials.find("api.test", 443) and not credentials.find("x.api.test", 8443)
