"""The runner's end of the channel. One gateway at a time is listened to."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable

from runner import Json, wire
from runner.loop import SelectLoop
from runner.pipes import PipeWriter


class _Line:
    """An input and an output: the container's own, or a pair that came through the door."""

    def __init__(
        self,
        loop: SelectLoop,
        fds: tuple[int, int],
        on_frame: Callable[[_Line, wire.Frame], None],
        take: Callable[[_Line], bytes],
        on_end: Callable[[], object],
    ) -> None:
        self._loop = loop
        self._fds = fds
        self._on_frame = on_frame
        self._on_end = on_end
        self._decoder = wire.Decoder()
        self._stale_notices: dict[int, bytes] = {}
        self._open = True
        notices = self._stale_notices
        self.writer = PipeWriter(
            loop, fds[1], lambda: notices.popitem()[1] if notices else take(self), self._end
        )
        os.set_blocking(fds[0], False)
        loop.watch(fds[0], self._read)

    def turn_away(self, link: int) -> None:
        self._stale_notices[link] = wire.encode(wire.STALE, link, 0)
        self.writer.flush()

    def _read(self) -> None:
        try:
            data = os.read(self._fds[0], 4 * wire.MAX_BODY)
        except ConnectionError:
            data = b""
        if not data:
            self._end()
        for frame in self._decoder.feed(data):
            if frame:
                self._on_frame(self, frame)

    def _end(self) -> None:
        if self._open:
            self._open = False
            self._loop.unwatch(self._fds[0])
            self.writer.stop()
            for fd in self._fds:
                os.close(fd)
            self._on_end()


class Link:
    def __init__(
        self,
        loop: SelectLoop,
        on_hello: Callable[[int, Json], None],
        on_request: Callable[[int, Json], None],
        on_batch: Callable[[int, bytes], None],
        on_stream_frame: Callable[[int, int, bytes], None],
    ) -> None:
        self.outlives_stdin = False
        # Differs for each gateway that attaches, and stays the same when it resumes.
        self.current = 0
        self._loop = loop
        self._on_hello = on_hello
        self._on_request = on_request
        self._on_batch = on_batch
        self._on_stream_frame = on_stream_frame
        self._outbox = wire.SendQueue(0)
        self._parts: list[bytes] = []
        self._epoch = -1
        self._last_try = 0
        self._patience_s = 60.0
        # The one that the current gateway last greeted or resumed on.
        self._line = self.add_line(*_take_stdio(), lambda: self.outlives_stdin or sys.exit())
        self._heard()

    def add_line(self, reads: int, writes: int, on_end: Callable[[], object]) -> _Line:
        return _Line(self._loop, (reads, writes), self._receive, self._take, on_end)

    @property
    def congested(self) -> bool:
        streams = wire.MAX_STREAMS + wire.MAX_DIALED
        return len(self._outbox) > 2 * streams * wire.WINDOW // wire.MAX_BODY

    def exit_after_silence(self, seconds: float) -> None:
        self._patience_s = seconds
        self._heard()

    def send(self, kind: int, number: int, body: bytes = b"") -> None:
        self._outbox.put(kind, number, body)
        self._line.writer.flush()

    def reply(self, number: int, body: bytes) -> None:
        self._outbox.put_message(number, body)
        self._line.writer.flush()

    def _take(self, line: _Line) -> bytes:
        return self._outbox.take() if line is self._line else b""

    def _heard(self) -> None:
        self._loop.after(self._patience_s, sys.exit)

    def _receive(self, line: _Line, frame: wire.Frame) -> None:
        kind, link, number, body = frame
        if kind == wire.HELLO:
            self._greet(line, link, number, body)
        elif kind == wire.RESUME:
            self._resume(line, link, number, body)
        elif link != self._outbox.link:
            line.turn_away(link)
        elif kind == wire.CONFIRM:
            self._outbox.confirm(number)
            self._line.writer.flush()
        else:
            self._heard()
            if self._outbox.count_received(body):
                self._line.writer.flush()
            self._deliver(kind, number, body)

    def _deliver(self, kind: int, number: int, body: bytes) -> None:
        if kind == wire.MESSAGE:
            self._message(number, body)
        elif kind == wire.PART:
            self._parts.append(body)
        elif kind == wire.LAST_PART:
            whole, self._parts = b"".join((*self._parts, body)), []
            self._message(number, whole)
        else:
            self._on_stream_frame(kind, number, body)

    def _message(self, number: int, body: bytes) -> None:
        if body.startswith(wire.BATCH_MARK):
            self._on_batch(number, body)
        else:
            self._on_request(number, json.loads(body))

    def _greet(self, line: _Line, link: int, number: int, body: bytes) -> None:
        hello = json.loads(body)
        if hello["epoch"] < self._epoch:
            line.turn_away(link)
            return
        previous, previous_line = self._outbox.link, self._line
        self._outbox = wire.SendQueue(link, resumable=bool(hello.get("resumes")))
        self._outbox.count_received(body)
        self._epoch, self._parts, self._last_try = hello["epoch"], [], 0
        self.current, self._line = link, line
        if previous:
            previous_line.turn_away(previous)
        self._heard()
        self._on_hello(number, hello)

    def _resume(self, line: _Line, link: int, received: int, body: bytes) -> None:
        first_link, this_try = wire.RESUMPTION.unpack(body)
        if first_link != self.current:
            line.turn_away(link)
        elif this_try > self._last_try and self._outbox.confirm(received):
            self._line, self._last_try = line, this_try
            self._outbox.rewind(link, announce=True)
            self._heard()
            line.writer.flush()


def _take_stdio() -> tuple[int, int]:
    """Moves the channel to descriptors that no child inherits and no stray print reaches."""
    channel = os.dup(0), os.dup(1)
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
    null = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1, 2):
        os.dup2(null, fd)
    os.close(null)
    return channel
