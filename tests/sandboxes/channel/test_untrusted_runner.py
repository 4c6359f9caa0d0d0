"""The gateway's end of the channel, fed by a runner that says anything at all."""

import asyncio
import copy
import json
import random
from contextlib import asynccontextmanager

import pytest

from gateway.core.errors import OutcomeUnknown, Unavailable
from gateway.core.hook_runs import HookRun
from gateway.core.sandbox import Attempt
from gateway.core.sessions import ShellState
from gateway.core.tools.call import ToolCall
from gateway.sandboxes.channel import TakenOver, rejoin_runner, replies, wire

WELCOME = {
    "protocol": 1,
    "runner_id": "run_" + "0" * 24,
    "landlock": True,
    "orphan_timeout_s": 900,
    "lost_mount": None,
}
ENDED = {
    "end": "completed",
    "stdout": "out",
    "stderr": "",
    "code": 0,
    "notes": ["a note"],
    "timeout_s": 1.5,
    "background_id": "bash_01234567",
    "image": {"media_type": "image/png", "data": "AA=="},
    "shell": {"cwd": "/tmp", "env": {"A": "1"}},
}
ODD_VALUES = [
    *(None, True, -1, 256, 2**70, 1e308, float("nan"), [], {}, [[[[]]]], ["x"] * 9),
    *("", "x" * 70_000, "\0", "/a\0", "\ud800", "../up", "os.system", "timed_out", "\x1b[2J"),
    *({"A B": "1"}, {"A": "\0"}, {"A": "x" * 140_000}, {"__class__": "os.system"}),
]
ATTEMPT = Attempt("att_1", ToolCall(tool="Bash", input={"command": "true"}), ShellState())


class Impostor:
    """A transport that greets as a runner does, and answers a request with `answer`'s bytes."""

    def __init__(self, answer):
        self.answer = answer
        self.closed = False
        self._decoder = wire.Decoder()
        self._outgoing = asyncio.Queue()

    async def send(self, data):
        for kind, link, number, _ in self._decoder.feed(data):
            if kind == wire.HELLO:
                self._outgoing.put_nowait(message(link, number, wire.to_json(WELCOME)))
            elif kind == wire.MESSAGE:
                self._outgoing.put_nowait(self.answer(link, number))

    async def receive(self):
        return await self._outgoing.get()

    def close(self):
        self.closed = True


def message(link, number, body):
    outbox = wire.SendQueue(link)
    outbox.put_message(number, body)
    return b"".join(iter(outbox.take, b""))


def saying(reply):
    body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
    return lambda link, number: message(link, number, body)


@asynccontextmanager
async def runner_that(answer, **options):
    """Also holds the reader to ending by a decision, never by an exception."""
    transport = Impostor(answer)
    before = asyncio.all_tasks()
    runner = await rejoin_runner(transport, **options)
    tasks = asyncio.all_tasks() - before
    yield runner
    await runner.aclose()
    assert transport.closed
    assert all(task.cancelled() or task.exception() is None for task in tasks)


async def run(runner):
    return await runner.run(ATTEMPT, lambda stream, text: None)


async def drain(stream):
    while await stream.receive():
        pass


def mutated(rng):
    reply = copy.deepcopy(ENDED)
    holder = rng.choice([reply, reply, reply["image"], reply["shell"]])
    holder[rng.choice([*holder, "text", "unseen"])] = rng.choice(ODD_VALUES)
    body = json.dumps(reply).encode()
    at = rng.randrange(len(body))
    return body if rng.random() < 0.8 else body[:at] + rng.randbytes(1) + body[at + 1 :]


async def test_any_reply_gives_a_bounded_result_or_an_unknown_outcome():
    accepted = 0
    for seed in range(600):
        async with runner_that(saying(mutated(random.Random(seed)))) as runner:
            try:
                outcome = await run(runner)
            except OutcomeUnknown:
                assert runner.ended.cause == "lost", seed
                continue
        accepted += 1
        assert len(outcome.result.model_dump_json()) < 200_000, seed
        assert outcome.result.exit_code in (None, *range(256)), seed
        shell = outcome.shell or ShellState()
        assert shell.cwd.startswith("/") and "\0" not in shell.cwd, seed
        assert all(name.isidentifier() for name in shell.env), seed
        assert "\0" not in "".join(filter(None, shell.env.values())), seed
    assert 50 < accepted < 550


async def test_any_frames_before_a_reply_give_a_result_or_one_of_two_errors():
    seen = set()
    for seed in range(600):
        rng = random.Random(seed)

        def noise(link, number, rng=rng):
            frames = [
                wire.encode(
                    rng.randrange(17),
                    rng.choice([link, link, link, 0]),
                    rng.choice([number, 0, 7, 7, 2**64 - 1]),
                    rng.choice([b"", b"{}", b"\0\0\0\1", rng.randbytes(9), bytes(wire.MAX_BODY)]),
                )
                for _ in range(rng.randrange(12))
            ]
            garbage = rng.randbytes(rng.choice([0, 0, 0, 0, 50]))
            return b"".join(frames) + garbage + saying(ENDED)(link, number)

        async with runner_that(noise, on_stream=drain) as runner:
            try:
                seen.add((await run(runner)).end)
            except (OutcomeUnknown, Unavailable) as error:
                assert error.detail.isprintable() and len(error.detail) < 2000, seed
                seen.add(type(error))
    assert seen == {"completed", "interrupted", OutcomeUnknown, TakenOver, Unavailable}


def frames(*kinds_and_bodies):
    return lambda link, _: b"".join(wire.encode(k, link, 7, body) for k, body in kinds_and_bodies)


OPEN, FULL = (wire.OPEN, b""), bytes(wire.MAX_BODY)
VIOLATIONS = {
    "never ends": lambda *_: bytes(300_000),
    "damaged frame": lambda *_: b"\xc0noise\xc0",
    "unknown kind": frames((99, b"")),
    "too large": frames(*[(wire.PART, FULL)] * (replies.MAX_REPLY_BYTES // wire.MAX_BODY + 1)),
    "too many values": saying({"extra": [[[[[[]]]]]] * 60_000}),
    "malformed": saying(b"[" * 100_000),
    "already open": frames(OPEN, OPEN),
    "never sent": frames(OPEN, (wire.CREDIT, b"\0\0\0\1")),
    "had credit for": frames(OPEN, (wire.EOF, b""), (wire.DATA, b"late")),
}


@pytest.mark.parametrize("words", VIOLATIONS)
async def test_a_broken_protocol_ends_the_runner_and_is_named(words):
    async with runner_that(VIOLATIONS[words], on_stream=drain) as runner:
        with pytest.raises(OutcomeUnknown, match=words):
            await run(runner)
        with pytest.raises(Unavailable):
            await run(runner)


@pytest.mark.parametrize("kind", [wire.STALE, wire.REFUSED, wire.UNKNOWN])
async def test_only_a_stale_frame_means_a_takeover_whatever_a_refusal_says(kind):
    class Refusing(Impostor):
        async def send(self, data):
            for _, link, number, _ in self._decoder.feed(data):
                text = b"Another gateway has taken over the sandbox."
                self._outgoing.put_nowait(wire.encode(kind, link, number, text))

    with pytest.raises(OutcomeUnknown, match="has taken over") as raised:
        await rejoin_runner(Refusing(None))
    assert isinstance(raised.value, TakenOver) == (kind == wire.STALE)


async def test_punctuation_in_a_hooks_output_is_not_taken_for_values():
    table = '\\",[' * 200_000
    async with runner_that(saying({"code": 0, "stdout": table})) as runner:
        assert (await runner.run_hook(HookRun(("cat",), "", {}, 1))).stdout == table


@pytest.mark.parametrize(
    "paths", [[], ["/a", "/b"], ["relative"], ["/workspace/../etc"], ["//etc"], ["/a\0"], [1]]
)
async def test_a_resolved_path_that_could_mislead_the_policy_is_refused(paths):
    async with runner_that(saying({"paths": paths})) as runner:
        with pytest.raises(Unavailable):
            await runner.resolve(["/workspace/link"])
        assert runner.ended.cause == "lost"


async def test_a_flood_of_live_output_is_thinned():
    def flood(link, number):
        return wire.encode(wire.STDOUT, link, number, FULL) * 800 + saying(ENDED)(link, number)

    heard = []
    async with runner_that(flood) as runner:
        await runner.run(ATTEMPT, lambda stream, text: heard.append(len(text)))
    assert 0 < len(heard) < 800
