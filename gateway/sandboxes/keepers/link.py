"""The gateway's end of the stream to one keeper's process."""

import asyncio
import io
import itertools
import pickle
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import structlog

from gateway.core.errors import Unavailable
from gateway.core.keepers import Callback, KeeperLost, Result
from gateway.sandboxes.channel import Transport
from gateway.sandboxes.keepers import wire
from gateway.sandboxes.keepers.wire import Kind

log = structlog.get_logger()
_LOST = "The connection to the workspace's storage was lost."
_STOPPED = "The gateway stopped work that the workspace's storage was waiting for."


@dataclass(frozen=True, slots=True)
class _Remote:
    """Implements `Held`."""

    link: "Link"
    number: int
    here: None = None

    @property
    def lost(self) -> bool:
        return self.link.closed

    def run(self, work: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        return self.link.run(work, self, *args, **kwargs)

    def tell(self, work: Callable[..., None], /, *args: Any) -> None:
        self.link.tell(work, self, *args)

    def release(self) -> None:
        self.link.release(self.number)


class Link:
    """It is made and closed on the event loop. Its other methods are those of `Keeper`."""

    def __init__(self, transport: Transport) -> None:
        self.closed = False
        self.last_used = self._last_heard = time.monotonic()
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._outbox = asyncio.Queue[bytes]()
        self._held: set[int] = set()
        self._callbacks: dict[int, Callback[Any]] = {}
        # Each gets the reply's kind and body, which the thread that waits decodes.
        self._waiting: dict[int, Future[tuple[Kind, bytes]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        for work in (self._read, self._write, self._ping):
            self._spawn(self._or_close(work()))

    @property
    def in_use(self) -> bool:
        return bool(self._held or self._waiting)

    def run(self, work: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        result: Result = self._ask(Kind.RUN, next(self._numbers), self._pickled(work, args, kwargs))
        return result

    def tell(self, work: Callable[..., None], /, *args: Any) -> None:
        if not self.closed:
            self._outbox.put_nowait(wire.frame(Kind.TELL, 0, self._pickled(work, args, {})))

    def hold(self, make: Callable[..., object], /, *args: Any, **kwargs: Any) -> Any:
        self._ask(Kind.HOLD, number := next(self._numbers), self._pickled(make, args, kwargs))
        self._held.add(number)
        return _Remote(self, number)

    def release(self, number: int) -> None:
        self._held.discard(number)
        self._send(wire.frame(Kind.RELEASE, number))

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._transport.close()
        self._callbacks.clear()
        for task in self._tasks:
            task.cancel()
        while self._waiting:
            self._waiting.popitem()[1].set_exception(KeeperLost(_LOST))

    def _pickled(self, work: object, args: object, kwargs: object) -> bytes:
        _Writer(file := io.BytesIO(), self._name_of).dump((work, args, kwargs))
        return file.getvalue()

    def _name_of(self, value: object) -> tuple[Kind, int] | None:
        if isinstance(value, _Remote):
            return Kind.HOLD, value.number
        if isinstance(value, Callback):
            self._callbacks[number := next(self._numbers)] = value
            return Kind.CALL_BACK, number
        return None

    def _ask(self, kind: Kind, number: int, body: bytes) -> Any:
        reply = Future[tuple[Kind, bytes]]()

        def send(frame: bytes) -> None:
            if self.closed:
                reply.set_exception(KeeperLost(_LOST))
            else:
                self._waiting[number] = reply
                self._outbox.put_nowait(frame)

        if self.closed:  # The loop may have stopped too.
            raise KeeperLost(_LOST)
        self._loop.call_soon_threadsafe(send, wire.frame(kind, number, body))
        kind, body = reply.result()
        self.last_used = time.monotonic()
        try:
            value = wire.decode(body)
            if kind is Kind.ERROR and not isinstance(value, Exception):
                raise wire.Garbled
        except wire.Garbled as error:
            self._loop.call_soon_threadsafe(self.close)
            raise KeeperLost(
                "The workspace's storage sent something that makes no sense."
            ) from error
        if kind is Kind.ERROR:
            raise value
        return value

    def _send(self, frame: bytes) -> None:
        if not self.closed:
            self._loop.call_soon_threadsafe(self._outbox.put_nowait, frame)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _or_close(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Exception as error:
            log.warning("keeper.lost", reason=str(error) or type(error).__name__)
        finally:
            self.close()

    async def _write(self) -> None:
        while True:
            await self._transport.send(await self._outbox.get())

    async def _ping(self) -> None:
        while time.monotonic() - self._last_heard < wire.SILENCE_S:
            self._outbox.put_nowait(wire.frame(Kind.PING, 0))
            await asyncio.sleep(wire.PING_S)
        raise TimeoutError("it does not answer")

    async def _read(self) -> None:
        buffer, header = bytearray(), wire.HEADER
        while piece := await self._transport.receive():
            self._last_heard = time.monotonic()
            buffer += piece
            while len(buffer) >= header.size:
                kind, number, size = header.unpack_from(buffer)
                if size > wire.MAX_BODY_BYTES:
                    raise wire.Garbled("a reply is too large")
                if len(buffer) < (end := header.size + size):
                    break
                body = bytes(buffer[header.size : end])
                del buffer[:end]
                self._receive(Kind(kind), number, body)
        raise EOFError(getattr(self._transport, "stderr", "")[-300:] or "it ended")

    def _receive(self, kind: Kind, number: int, body: bytes) -> None:
        if kind in (Kind.RESULT, Kind.ERROR):
            self._waiting.pop(number).set_result((kind, body))
        elif kind is Kind.CALL_BACK:
            callback, args = wire.decode(body)
            self._spawn(self._call_back(number, self._callbacks[callback], args))
        elif kind is Kind.FORGET:
            self._callbacks.pop(number, None)

    async def _call_back(self, number: int, callback: Callback[Any], args: tuple[Any, ...]) -> None:
        try:
            # The link's end must not cancel it: half of a request would break a runner's channel.
            result = await asyncio.shield(callback.function(*args))
            reply = wire.frame(Kind.RESULT, number, pickle.dumps(result))
        except asyncio.CancelledError:
            if self.closed:
                raise
            # Unanswered, the keeper's thread would wait for ever, and hold its copy's lock.
            reply = wire.frame(Kind.ERROR, number, wire.encode_for_keeper(Unavailable(_STOPPED)))
        except Exception as error:
            reply = wire.frame(Kind.ERROR, number, wire.encode_for_keeper(error))
        self._outbox.put_nowait(reply)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, name_of: Callable[[object], object]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._name_of = name_of

    def persistent_id(self, value: object) -> object:
        return self._name_of(value)
