import base64
import json
import random
from urllib.parse import quote

from gateway.sandboxes.egress.scrubber import Scrubber
from tests.sandboxes.egress.pipes import cut_up, each_of

SECRET = 'k3y/with+odd"bytes-0123456789'


async def scrubbed(pieces):
    return [piece async for piece in Scrubber([SECRET]).scrub_stream(each_of(pieces))]


async def test_a_secret_is_blanked_wherever_the_stream_is_cut():
    rng = random.Random(5)
    for _ in range(300):
        spelling = rng.choice([SECRET, quote(SECRET), json.dumps(SECRET)[1:-1]]).encode()
        around = [bytes(rng.choices(b"k3y \r\n", k=rng.randrange(60))) for _ in range(3)]
        pieces = await scrubbed(cut_up(spelling.join(around), rng, rng.choice([1, 9, 80])))
        assert b"".join(pieces) == (b"*" * len(spelling)).join(around)


def test_a_secret_inside_base64_is_blanked_at_every_offset():
    for before in ("", "a", "ab"):
        encoded = base64.b64encode(f"{before}{SECRET}!".encode())
        assert Scrubber([SECRET]).scrub(encoded).count(b"*") >= len(SECRET) * 4 // 3 - 1


async def test_where_a_page_is_cut_says_nothing_of_whether_it_ends_like_the_secret():
    right, wrong = [await scrubbed([b"." * 100 + guess]) for guess in (b"k3y/w", b"k3y/x")]
    assert list(map(len, right)) == list(map(len, wrong))


async def test_a_finished_line_is_not_held_back():
    assert (await scrubbed([b"data: k3y\n\n", b"more"]))[0] == b"data: k3y\n\n"
