"""Requests, replies and streams over one transport, checked because the runner is untrusted."""

import asyncio
import codecs
import itertools
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

import structlog
from pydantic import ValidationError

from gateway.core.errors import OutcomeUnknown, Unavailable
from gateway.core.json_limits import MAX_REPLY_VALUES, too_many_values
from gateway.core.sandbox import OutputListener
from gateway.core.text import shorten, visible
from gateway.core.values import JsonObject
from gateway.sandboxes.channel import wire
from gateway.sandboxes.channel.replies import MAX_REPLY_BYTES, Reply
from gateway.sandboxes.channel.streams import ProtocolViolation, StreamHandler, Streams

Cause = Literal["lost", "mount_lost", "superseded", "stopped", "detached"]
SomeReply = TypeVar("SomeReply", bound=Reply)

# Twice what an honest runner can have given credit for.
_MAX_UNSENT_BYTES = 2 * (wire.MAX_STREAMS + wire.MAX_DIALED) * wire.WINDOW
_MAX_UNSENT_FRAMES = 100_000
# An honest runner streams at most 1.3 MB a second.
_LIVE_BYTES_A_SECOND = 2 * 1024 * 1024
_SLICE = 2 * wire.MAX_BODY
_HANDLER_GRACE_S = 1
# This is shorter than the time that a request waits for its reply.
_RESUME_WITHIN_S = 45
_LOST = "The connection to the sandbox was lost."

log = structlog.get_logger()


class Transport(Protocol):
    """The runner's stdin and stdout."""

    async def receive(self) -> bytes:
        """The next bytes, in any chunking. Empty, or an OSError, at the end."""

    async def send(self, data: bytes) -> None:
        """Waits while the peer is not reading. Raises OSError once it is gone."""

    def close(self) -> None:
        """Detaches, leaving the runner's stdin open. May be called twice."""


# A new transport to the same runner, or None if it is gone. After Unavailable it is called again.
Reattach = Callable[[], Awaitable[Transport | None]]


@dataclass(frozen=True, slots=True)
class Disconnect:
    """Why a runner takes no more work from this gateway."""

    cause: Cause
    detail: str


class TakenOver(OutcomeUnknown):
    """The runner is attached to another gateway, whose epoch is at least as high as this one's.

    Only a `wire.STALE` frame causes this. The text of a reply never does.
    """


class LiveOutput:
    """Hands a command's output to its listener as text, at a bounded rate."""

    def __init__(self, listener: OutputListener) -> None:
        self.has_output = False
        self._listener = listener
        self._decoders: dict[str, codecs.IncrementalDecoder] = {}
        self._started = time.monotonic()
        self._size = 0

    def feed(self, name: Literal["stdout", "stderr"], data: bytes) -> None:
        self.has_output = True
        if self._size > _LIVE_BYTES_A_SECOND * (1 + time.monotonic() - self._started):
            return
        self._size += max(len(data), 1024)
        if name not in self._decoders:
            self._decoders[name] = codecs.getincrementaldecoder("utf-8")("replace")
        self.tell(name, self._decoders[name].decode(data))

    def tell(self, name: Literal["stdout", "stderr"], text: str) -> None:
        try:
            if text:
                self._listener(name, text)
        except Exception:
            log.exception("sandbox.output_listener_failed")


class Channel:
    def __init__(
        self,
        transport: Transport,
        on_stream: StreamHandler | None,
        preamble: bytes = b"",
        reattach: Reattach | None = None,
    ) -> None:
        # Clear while the channel is between two transports. Requests then wait in the queue.
        self.steady = asyncio.Event()
        self.steady.set()
        self.ended: Disconnect | None = None
        self.on_end: Callable[[Disconnect], None] | None = None
        self.streams = Streams(self._send_frame, self.tell, on_stream)
        self._transport = transport
        self._reattach = reattach
        self._outbox = wire.SendQueue(_new_link(), resumable=reattach is not None)
        self._first_link = self._outbox.link
        self._tries = itertools.count(1)
        self._unsent_bytes = 0
        self._has_output = asyncio.Event()
        self._numbers = itertools.count(1)
        self._pending: dict[int, tuple[asyncio.Future[bytes], LiveOutput | None]] = {}
        self._parts = bytearray()
        self._greeted = self._closed = False
        self._reader = asyncio.create_task(self._read())
        self._writer = asyncio.create_task(self._write(preamble))

    @property
    def resumable(self) -> bool:
        return self._outbox.resumable

    def never_resume(self) -> None:
        """For a runner that confirms no frames."""
        self._reattach, self._outbox.resumable = None, False

    async def ask(
        self,
        request: JsonObject,
        shape: type[SomeReply],
        timeout_s: float,
        live: LiveOutput | None = None,
    ) -> SomeReply:
        """Raises Unavailable if nothing was done, and OutcomeUnknown if something may have been."""
        answer = await self.exchange(request, timeout_s, live)
        try:
            return shape.model_validate_json(answer)
        except ValidationError:
            detail = "The sandbox's runner sent a malformed reply."
            self.close("lost", detail)
            raise OutcomeUnknown(detail) from None

    async def exchange(
        self, request: JsonObject | bytes, timeout_s: float, live: LiveOutput | None = None
    ) -> bytes:
        """Like `ask`, but the caller checks the reply."""
        if self._closed:
            raise Unavailable(self.ended.detail if self.ended else "The sandbox has ended.")
        number, loop = next(self._numbers), asyncio.get_running_loop()
        answer: asyncio.Future[bytes] = loop.create_future()
        self._pending[number] = (answer, live)
        overdue: asyncio.TimerHandle

        def give_up(held_before_s: float) -> None:
            nonlocal overdue
            # A command's timeout stands still while its connection waits for a person.
            if live and (held_s := self.streams.held_s) > held_before_s:
                overdue = loop.call_later(max(held_s - held_before_s, 1), give_up, held_s)
            else:
                self.close("lost", "The sandbox stopped answering.")

        overdue = loop.call_later(timeout_s, give_up, self.streams.held_s)
        try:
            self._post(number, request)
            return await answer
        finally:
            overdue.cancel()
            del self._pending[number]

    def tell(self, request: JsonObject) -> None:
        """Sends a request whose reply is ignored."""
        if not self._closed:
            self._post(0, request)

    def tell_later(self, request: JsonObject) -> None:
        """Queues a request that goes out with the next frame, at the latest with the next ping.

        Sending it at once would wake the container engine for this alone.
        """
        if not self._closed:
            self._outbox.put_message(0, wire.to_json(request))

    def end(self, cause: Cause, detail: str) -> None:
        """Marks the channel as ended. The first reason is kept, and replies in flight arrive."""
        if self.ended is None:
            self.ended = Disconnect(cause, detail)
            self.streams.abandon()
            if self.on_end:
                asyncio.get_running_loop().call_soon(self.on_end, self.ended)

    def close(self, cause: Cause, detail: str) -> None:
        if self._closed:
            return
        self._closed = True
        self.end(cause, detail)
        self._transport.close()
        self._reader.cancel()
        self._writer.cancel()
        self.steady.set()
        error = TakenOver if cause == "superseded" else OutcomeUnknown
        for answer, _ in self._pending.values():
            if not answer.done():
                answer.set_exception(error(detail))

    async def wait_closed(self) -> None:
        """Gives proxy handlers a moment to record their connections' ends."""
        tasks = {self._reader, self._writer, *self.streams.abandon()} - {asyncio.current_task()}
        _, late = await asyncio.wait(tasks, timeout=_HANDLER_GRACE_S)
        for task in late:
            task.cancel()

    async def settle(self, timeout_s: float) -> None:
        """Waits for the replies to the pending requests."""
        if answers := [answer for answer, _ in self._pending.values()]:
            await asyncio.wait(answers, timeout=timeout_s)

    def lose_mount(self, path: str) -> None:
        detail = f"{_quoted(path)} was replaced outside the sandbox, so the sandbox was stopped."
        self.end("mount_lost", detail)

    def _post(self, number: int, request: JsonObject | bytes) -> None:
        if isinstance(request, bytes):
            self._outbox.put_message(number, request)
        elif request["op"] == "hello":
            self._outbox.put(wire.HELLO, number, wire.to_json(request))
        else:
            self._outbox.put_message(number, wire.to_json(request))
        self._has_output.set()

    def _send_frame(self, kind: int, number: int, body: bytes) -> None:
        if self._closed:
            return
        self._outbox.put(kind, number, body)
        self._has_output.set()
        # Backpressure cannot rely on credit alone: a runner could grant credit and not read.
        self._unsent_bytes += len(body)
        if self._unsent_bytes > _MAX_UNSENT_BYTES or len(self._outbox) > _MAX_UNSENT_FRAMES:
            self.close("lost", "The sandbox's runner stopped reading.")

    async def _write(self, preamble: bytes) -> None:
        try:
            if preamble:
                await self._transport.send(preamble)
            while True:
                await self._has_output.wait()
                self._has_output.clear()
                while data := self._outbox.take():
                    self._unsent_bytes = max(0, self._unsent_bytes - len(data))
                    await self._transport.send(data)
        except OSError:
            if self._reattach and self._greeted:
                self._transport.close()  # The reader then resumes.
            else:
                self.close("lost", _LOST)

    async def _read(self) -> None:
        detail = _LOST
        try:
            await self._read_transport()
            if self._reattach and self._greeted:
                await self._keep_resuming(self._reattach)
        except ProtocolViolation as violation:
            detail = f"The sandbox's runner broke the protocol: it sent {violation}."
        finally:
            self.close("lost", detail)

    async def _keep_resuming(self, reattach: Reattach) -> None:
        """Returns once the runner is gone, or has been out of reach for too long."""
        while True:
            self._transport.close()
            self._writer.cancel()
            if self.steady.is_set():
                deadline, pause_s = time.monotonic() + _RESUME_WITHIN_S, 0.0
                self.steady.clear()
            if time.monotonic() > deadline:
                return
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s + 0.02, 1)
            with suppress(Unavailable):
                if (transport := await reattach()) is None:
                    return
                self._transport = transport
                # Attaching to a container that is just ending succeeds, and then nothing comes.
                await self._resume(patience_s=1 + 10 * pause_s)

    async def _resume(self, patience_s: float) -> None:
        self._outbox.link = link = _new_link()
        body = wire.RESUMPTION.pack(self._first_link, next(self._tries))
        unanswered = asyncio.get_running_loop().call_later(patience_s, self._close_if_unsteady)
        try:
            with suppress(OSError):
                await self._transport.send(
                    wire.encode(wire.RESUME, link, self._outbox.received, body)
                )
                await self._read_transport()
        finally:
            unanswered.cancel()

    def _close_if_unsteady(self) -> None:
        if not self.steady.is_set():
            self._transport.close()

    def _confirmed(self, kind: int, count: int) -> None:
        if (kind == wire.RESUME) == self.steady.is_set() or not self._outbox.confirm(count):
            raise ProtocolViolation("a confirmation that does not fit what it was sent")
        if kind == wire.RESUME:
            self._outbox.rewind(self._outbox.link, announce=False)
            self._writer = asyncio.create_task(self._write(b""))
            self.steady.set()
        self._has_output.set()

    async def _read_transport(self) -> None:
        decoder = wire.Decoder()
        with suppress(OSError):
            while data := await self._transport.receive():
                for start in range(0, len(data), _SLICE):
                    for frame in decoder.feed(data[start : start + _SLICE]):
                        self._receive(frame)
                    if decoder.overrun:
                        raise ProtocolViolation("a frame that never ends")
                    # A transport with data waiting never yields, and a flood would block the loop.
                    await asyncio.sleep(0)

    def _receive(self, frame: wire.Frame | None) -> None:
        if frame is None:
            # An attach can begin in the middle of a frame that was meant for an earlier gateway.
            if self._greeted and self.steady.is_set():
                raise ProtocolViolation("a damaged frame")
            return
        kind, link, number, body = frame
        if link != self._outbox.link or self._closed:
            return
        self._greeted = True
        if kind in (wire.CONFIRM, wire.RESUME):
            self._confirmed(kind, number)
            return
        if self._outbox.count_received(body):
            self._has_output.set()
        if wire.OPEN <= kind <= wire.CREDIT:
            if self.ended is None:
                self.streams.deliver(kind, number, body)
        elif kind in (wire.PART, wire.LAST_PART):
            self._gather(kind, number, body)
        elif kind == wire.STALE:
            self.close("superseded", "Another gateway has taken over the sandbox.")
        elif kind == wire.MOUNT_LOST:
            self.lose_mount(body.decode(errors="replace"))
        elif kind in (wire.MESSAGE, wire.REFUSED, wire.UNKNOWN, wire.STDOUT, wire.STDERR):
            self._answer(kind, number, body)
        else:
            raise ProtocolViolation("a frame of an unknown kind")

    def _gather(self, kind: int, number: int, body: bytes) -> None:
        self._parts += body
        if len(self._parts) > MAX_REPLY_BYTES:
            raise ProtocolViolation("a reply that is too large")
        if kind == wire.LAST_PART:
            whole, self._parts = bytes(self._parts), bytearray()
            if not whole.startswith(wire.BATCH_MARK) and too_many_values(whole, MAX_REPLY_VALUES):
                raise ProtocolViolation("a reply with too many values")
            self._answer(wire.MESSAGE, number, whole)

    def _answer(self, kind: int, number: int, body: bytes) -> None:
        answer, live = self._pending.get(number, (None, None))
        if answer is None or answer.done():
            return
        if kind == wire.MESSAGE:
            answer.set_result(body)
        elif kind in (wire.STDOUT, wire.STDERR):
            if live:
                live.feed("stdout" if kind == wire.STDOUT else "stderr", body)
        else:
            error = Unavailable if kind == wire.REFUSED else OutcomeUnknown
            reason = _quoted(body.decode(errors="replace")).rstrip(".")
            answer.set_exception(error(f"The sandbox's runner refused: {reason}."))


def _new_link() -> int:
    return secrets.randbelow(2**32 - 1) + 1


def _quoted(text: str) -> str:
    return visible(shorten(text, 300))
