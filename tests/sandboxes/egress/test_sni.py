import random
import ssl
from contextlib import suppress

import pytest

from gateway.sandboxes.egress.errors import Refused
from gateway.sandboxes.egress.sni import check_sni
from tests.sandboxes.egress.pipes import Scripted, cut_up


def hello(name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    tls = context.wrap_bio(ssl.MemoryBIO(), sent := ssl.MemoryBIO(), server_hostname=name)
    with suppress(ssl.SSLWantReadError):
        tls.do_handshake()
    return sent.read()


def scattered(record, rng):
    """The same message in many records, in packets that do not line up with them."""
    pieces = cut_up(record[5:], rng, rng.choice([1, 7, 300]))
    records = b"".join(record[:3] + len(piece).to_bytes(2) + piece for piece in pieces)
    return list(cut_up(records, rng, 50))


async def passed_on(*pieces):
    stream, _ = await check_sni(Scripted(*pieces), "pkgs.test")
    data = b""
    while piece := await stream.receive():
        data += piece
    return data


async def test_the_name_is_found_however_the_hello_is_split():
    rng = random.Random(5)
    for _ in range(30):
        pieces = scattered(hello("PKGS.test."), rng)
        assert await passed_on(*pieces) == b"".join(pieces)
        with pytest.raises(Refused, match=r"names another host, other\.test"):
            await passed_on(*scattered(hello("other.test"), rng))


@pytest.mark.parametrize("opening", [hello(None), b"SSH-2.0-x\r\n"], ids=["no name", "not TLS"])
async def test_an_opening_that_names_no_host_passes(opening):
    assert await passed_on(opening) == opening


@pytest.mark.parametrize("decoy", [b"\x15\x03\x01\x00\x02\x01\x5a", b"\x16\x03\x01\x00\x00"])
async def test_a_hello_cannot_hide_behind_another_record(decoy):
    with pytest.raises(Refused, match="cannot be read"):
        await passed_on(decoy + hello("other.test"))


async def test_an_endless_hello_is_refused():
    record = b"\x16\x03\x01\x40\x00" + b"\x01\xff\xff\xff" * 4096
    with pytest.raises(Refused, match="cannot be read"):
        await passed_on(*[record] * 10)


async def test_a_damaged_hello_is_refused_or_passed_on_whole():
    rng, original = random.Random(5), hello("pkgs.test")
    for _ in range(1000):
        damaged = bytearray(original)
        damaged[rng.randrange(250)] = rng.randrange(256)
        with suppress(Refused, ConnectionResetError):
            assert await passed_on(bytes(damaged)) == damaged
