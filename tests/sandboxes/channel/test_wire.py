import random
import tracemalloc

import pytest

from gateway.sandboxes.channel import wire

SEEDS = range(40)
# The mark, the escape, and what follows an escape.
AWKWARD = b"\xc0\xc1\x01\x02\x00a"


def some_frame(rng):
    size = rng.choices([0, 1, rng.randrange(300), wire.MAX_BODY], [3, 3, 20, 1])[0]
    body = (bytes(rng.choices(AWKWARD, k=300)) * (size // 300 + 1))[:size]
    number = int.from_bytes(rng.choices(AWKWARD, k=8))
    return rng.randrange(256), rng.getrandbits(32), number, body


def decode(data, rng):
    decoder, frames, position = wire.Decoder(), [], 0
    while position < len(data):
        size = rng.choice([1, 2, 17, 500, 70_000])
        frames += decoder.feed(data[position : position + size])
        position += size
    return frames


def damage(data, rng):
    at = rng.randrange(1, len(data) - 2)
    return rng.choice(
        [
            data[:at],
            data[at + 1 :],
            data[:at] + data[at + 1 :],
            data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
            data[: at + 1] + rng.randbytes(rng.randrange(1, 40)) + data[at + 1 :],
            rng.randbytes(rng.randrange(2000)),
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_frames_survive_any_chunking(seed):
    rng = random.Random(seed)
    frames = [some_frame(rng) for _ in range(30)]
    assert decode(b"".join(wire.encode(*frame) for frame in frames), rng) == frames


@pytest.mark.parametrize("seed", SEEDS)
def test_damage_costs_only_its_own_frame_and_invents_none(seed):
    rng = random.Random(seed)
    harmed, intact = ([some_frame(rng) for _ in range(30)] for _ in range(2))
    data = b"".join(
        damage(wire.encode(*first), rng) + wire.encode(*second)
        for first, second in zip(harmed, intact, strict=True)
    )
    # A frame that lost only the second byte of an escape can still read as what was sent.
    assert [frame for frame in decode(data, rng) if frame and frame not in harmed] == intact


def test_a_body_past_the_limit_is_damage():
    assert wire.Decoder().feed(wire.encode(wire.DATA, 1, 1, bytes(wire.MAX_BODY + 1))) == [None]


def test_a_frame_that_never_ends_is_noticed_and_not_kept():
    decoder, chunk = wire.Decoder(), bytes(wire.MAX_BODY)
    tracemalloc.start()
    try:
        assert not any(decoder.feed(chunk) for _ in range(300))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert decoder.overrun and peak < 1_000_000


def test_a_short_frame_overtakes_a_long_message_and_proxy_traffic():
    outbox = wire.SendQueue(1)
    outbox.put(wire.DATA, 1, b"proxied")
    outbox.put_message(2, bytes(wire.MAX_BODY + 1))
    outbox.put_message(3, b"{}")
    frames = wire.Decoder().feed(b"".join(iter(outbox.take, b"")))
    assert [frame[0] for frame in frames] == [wire.MESSAGE, wire.PART, wire.LAST_PART, wire.DATA]


def test_a_short_batch_does_not_overtake_a_long_one():
    queue = wire.SendQueue(1)
    queue.put_message(1, wire.BATCH_MARK + bytes(2 * wire.MAX_BODY))
    queue.put_message(2, wire.BATCH_MARK)
    queue.put_message(3, b"{}")
    frames = wire.Decoder().feed(b"".join(iter(queue.take, b"")))
    assert [number for _, _, number, _ in frames] == [3, 1, 1, 1, 2]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_resumed_link_delivers_each_frame_once_and_in_order(seed):
    rng = random.Random(seed)
    ends = [wire.SendQueue(1, resumable=True) for _ in range(2)]
    decoders, sent, heard = [wire.Decoder(), wire.Decoder()], ([], []), ([], [])

    def carry(side, *, cut=False):
        data, receiver = ends[side].take(), ends[1 - side]
        arrives = data[: rng.randrange(len(data) + 1)] if cut else data
        for kind, link, number, body in decoders[side].feed(arrives):
            assert link == receiver.link
            if kind == wire.CONFIRM:
                assert receiver.confirm(number)
            else:
                receiver.count_received(body)
                heard[side].append((number, body))
        return data

    for number in range(150):
        side, body = rng.randrange(2), some_frame(rng)[3]
        ends[side].put(wire.DATA, number, body)
        sent[side].append((number, body))
        if rng.random() < 0.7:
            carry(rng.randrange(2))
        elif rng.random() < 0.3:
            for side in range(2):
                carry(side, cut=True)
                ends[side].take()  # Written while nobody listened.
            for side in range(2):
                assert ends[side].confirm(ends[1 - side].received)
                ends[side].rewind(number + 2, announce=False)
                decoders[side] = wire.Decoder()
    while carry(0) + carry(1):
        pass
    assert heard == sent


def test_a_peer_that_confirms_nothing_is_sent_only_so_much():
    queue = wire.SendQueue(1, resumable=True)
    queue.put_message(1, bytes(5_000_000))
    assert 2_000_000 < len(b"".join(iter(queue.take, b""))) < 2_500_000
    assert not queue.confirm(1000)
    assert queue.confirm(1) and queue.confirm(20) and not queue.confirm(19)
    assert queue.take()
