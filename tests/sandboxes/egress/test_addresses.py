"""The classifier alone. Nothing here opens a socket."""

import random
from ipaddress import IPv4Address, ip_network

import pytest

from gateway.core.hosts import normalise_host
from gateway.sandboxes.egress.addresses import internal_kind

KINDS = {
    "unspecified": ["0.0.0.0", "0", "::"],
    "loopback": ["127.0.0.1", "127.1", "127.255.255.254", "[::1]", "0:0:0:0:0:0:0:1"],
    "private": ["10.0.0.1", "172.16.0.0", "172.31.255.255", "192.168.1.1", "fd00::1", "fec0::1"],
    "link-local": ["169.254.0.1", "169.254.255.254", "fe80::1"],
    "carrier-grade NAT": ["100.64.0.1", "100.127.255.255"],
    "multicast": ["224.0.0.1", "ff02::1"],
    "reserved": ["255.255.255.255", "198.18.0.1", "2001::1", "::10.0.0.1", "64:ff9b:1::1"],
    None: [
        "9.255.255.255",
        "11.0.0.0",
        "172.15.255.255",
        "172.32.0.0",
        "2a00::1",
        "::ffff:11.0.0.0",
    ],
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_address_has_its_kind(kind):
    found = {text: internal_kind(normalise_host(text)) for text in KINDS[kind]}
    assert found == dict.fromkeys(KINDS[kind], kind)


def spellings(address: IPv4Address):
    number, (a, b, c, d) = int(address), address.packed
    groups = f"{number >> 16:x}:{number & 0xFFFF:x}"
    yield from (f"{address}.", str(number), hex(number), f"0{number:o}")
    yield from (f"0{a:o}.{b:#X}.{c}.{d}", f"{a}.{number & 0xFFFFFF}", f"{a}.{b}.{number & 0xFFFF}")
    yield str(address).translate({code: code + 0xFEE0 for code in range(0x2E, 0x3A)})
    yield from (f"::ffff:{address}", f"[::FFFF:{groups}]", f"64:ff9b::{groups}")
    yield from (f"2002:{groups}::1", f"2a00::5efe:{groups}")


@pytest.mark.parametrize(
    "network", ["10.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "192.168.0.0/16", "11.0.0.0/8"]
)
def test_every_spelling_of_an_address_has_the_same_kind(network):
    rng, addresses = random.Random(5), ip_network(network)
    for _ in range(50):
        address = addresses[rng.randrange(addresses.num_addresses)]
        for text in spellings(address):
            assert internal_kind(normalise_host(text)) == internal_kind(str(address)), text
