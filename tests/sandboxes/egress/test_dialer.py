"""Where a connection would go. Lookups are scripted, and no socket is opened."""

import ssl

import pytest

from gateway.core.errors import ConfigError
from gateway.sandboxes.egress.config import EgressConfig
from gateway.sandboxes.egress.dialer import Dialer
from gateway.sandboxes.egress.errors import Refused, Unreachable
from gateway.sandboxes.egress.streams import ByteCounts, TcpStream
from gateway.sandboxes.egress.targets import Origin
from gateway.sandboxes.egress.upstream_proxy import Upstreams
from tests.sandboxes.egress.pipes import Scripted


@pytest.fixture(autouse=True)
def dialled(monkeypatch):
    """Every address that would have been dialled. 11.0.0.1 is down."""
    places = []

    async def note(address, port, traffic):
        places.append((address, port))
        if address == "11.0.0.1":
            raise ConnectionRefusedError
        return Scripted(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")

    monkeypatch.setattr(TcpStream, "open", note)
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return places


def dialer(*answers, **config):
    """Its resolver gives each list of answers once, and fails the test if asked more often."""
    waiting = list(answers)

    async def resolve(host):
        return waiting.pop(0)

    return Dialer(EgressConfig(**config), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), resolve)


async def test_a_name_is_resolved_once_and_the_checked_addresses_are_dialled(dialled):
    rebinding = dialer(["2a00::1", "11.0.0.1", "11.0.0.2"], ["10.0.0.1"])
    await rebinding.connect(await rebinding.route("pkgs.test", 443), traffic := ByteCounts())
    assert dialled == [("11.0.0.1", 443), ("11.0.0.2", 443)] and traffic.address == "11.0.0.2"


@pytest.mark.parametrize("internal", ["10.0.0.1", "169.254.0.1", "::ffff:127.0.0.1", "fe80::1%lo"])
async def test_one_internal_answer_refuses_the_name(internal):
    with pytest.raises(Refused, match="internal address"):
        await dialer(["11.0.0.2", internal]).route("pkgs.test", 443)


async def test_a_pin_lifts_the_refusal_for_its_own_name_alone():
    pinned = dialer(["10.0.0.1"], hosts={"Mirror.test.": "10.0.0.1"})
    assert (await pinned.route("mirror.test", 443)).addresses == ("10.0.0.1",)
    for host in ("sub.mirror.test", "10.0.0.1"):
        with pytest.raises(Refused):
            await pinned.route(host, 443)


async def test_a_name_with_no_answer_is_unreachable():
    with pytest.raises(Unreachable, match="does not resolve"):
        await dialer([]).route("pkgs.test", 443)


async def test_an_upstream_proxy_can_be_given_names_but_never_an_internal_address():
    through = dialer(upstream_proxy="proxy.test:3128", upstream_resolves=True)
    route = await through.route("pkgs.test", 80, plain=True)
    request = route.request(b"GET", Origin("pkgs.test", 80, tls=False), "/a", [])
    assert (route.addresses, request.target) == ((), b"http://pkgs.test/a")
    for host in ("10.0.0.1", "localhost", "app.localhost"):
        with pytest.raises(Refused):
            await through.route(host, 80)


async def test_an_upstream_proxys_refusal_is_not_gone_around(dialled):
    through = dialer(["11.0.0.2"], upstream_proxy="proxy.test:3128")
    with pytest.raises(Unreachable, match=r"it answered 403; .*egress\.upstream_resolves"):
        await through.connect(await through.route("pkgs.test", 443), ByteCounts())
    assert dialled == [("proxy.test", 3128)]


def test_the_environments_proxy_is_the_default_but_for_no_proxy_and_pins(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.test:8080")
    monkeypatch.setenv("no_proxy", ".corp.test, one.test:8443,11.0.0.0/8")
    upstreams = Upstreams(EgressConfig(hosts={"mirror.test": "10.0.0.1"}))
    hosts = ["pkgs.test", "a.corp.test", "notcorp.test", "one.test", "11.0.0.2", "mirror.test"]
    proxied = [host for host in hosts if upstreams.choose(host, 443, plain=False)]
    assert proxied == ["pkgs.test", "notcorp.test", "one.test"]
    assert Upstreams(EgressConfig(upstream_proxy="")).choose("pkgs.test", 443, plain=False) is None


def test_an_unusable_proxy_url_stops_the_start_and_is_not_quoted():
    with pytest.raises(ConfigError, match="must be an http") as raised:
        Upstreams(EgressConfig(upstream_proxy="socks5://me:hunter2@proxy.test"))
    assert "hunter2" not in raised.value.detail
