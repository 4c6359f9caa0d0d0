"""A keeper in a process of its own. It does the work that arrives on stdin, until that ends.

It then exits at once. Whatever it was doing is recovered as after any crash.
"""

import io
import itertools
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, BinaryIO

from gateway.core.keepers import Callback
from gateway.sandboxes.keepers import wire
from gateway.sandboxes.keepers.wire import Kind

# They start on demand. Most wait for a lock or for the gateway, which bounds how much it asks.
_THREADS = 16_384


class _Stub(Callback[Any]):
    """Stands for one of the gateway's callbacks."""

    def __init__(self, start: Callable[..., Future[Any]]) -> None:
        self._start = start

    def start(self, *args: Any) -> Future[Any]:
        return self._start(*args)


class _Server:
    def __init__(self, output: BinaryIO) -> None:
        self._output = output
        # Even a finalizer may put a frame here, whatever lock its thread holds.
        self._outbox = queue.SimpleQueue[bytes]()
        self._threads = ThreadPoolExecutor(_THREADS, "keeper")
        self._held: dict[int, object] = {}
        self._asked: dict[int, Future[Any]] = {}
        self._numbers = itertools.count(1)

    def serve(self, source: BinaryIO) -> None:
        threading.Thread(target=self._write, daemon=True).start()
        self._outbox.put(wire.frame(Kind.PING, 0))
        while True:
            # Or a connection that broke unnoticed would keep this process, and its pod, for ever.
            signal.alarm(wire.SILENCE_S)
            if len(header := source.read(wire.HEADER.size)) < wire.HEADER.size:
                return
            kind, number, size = wire.HEADER.unpack(header)
            if len(body := source.read(size)) < size:
                return
            self._receive(Kind(kind), number, body)

    def _write(self) -> None:
        while True:
            self._output.write(self._outbox.get())
            self._output.flush()

    def _receive(self, kind: Kind, number: int, body: bytes) -> None:
        if kind in (Kind.RUN, Kind.HOLD):
            self._threads.submit(self._answer, number, body, hold=kind is Kind.HOLD)
        elif kind is Kind.TELL:
            self._do(body)
        elif kind is Kind.RELEASE:
            self._held.pop(number, None)
        elif kind is Kind.RESULT:
            self._asked.pop(number).set_result(pickle.loads(body))
        elif kind is Kind.ERROR:
            self._asked.pop(number).set_exception(pickle.loads(body)())
        else:
            self._outbox.put(wire.frame(Kind.PING, 0))

    def _answer(self, number: int, body: bytes, *, hold: bool) -> None:
        try:
            result = self._do(body)
            if hold:
                self._held[number], result = result, None
            reply = wire.frame(Kind.RESULT, number, wire.encode(result))
        except Exception as error:
            reply = wire.frame(Kind.ERROR, number, wire.encode_error(error))
        self._outbox.put(reply)

    def _do(self, body: bytes) -> object:
        work, args, kwargs = _Reader(body, self._resolve).load()
        return work(*args, **kwargs)

    def _resolve(self, kind: Kind, number: int) -> object:
        if kind is Kind.HOLD:
            return self._held[number]
        stub = _Stub(partial(self._call_back, number))
        weakref.finalize(stub, self._outbox.put, wire.frame(Kind.FORGET, number))
        return stub

    def _call_back(self, callback: int, *args: object) -> Future[Any]:
        body, number = wire.encode((callback, args)), next(self._numbers)
        answer = self._asked[number] = Future()
        self._outbox.put(wire.frame(Kind.CALL_BACK, number, body))
        return answer


class _Reader(pickle.Unpickler):
    def __init__(self, body: bytes, resolve: Callable[[Kind, int], object]) -> None:
        super().__init__(io.BytesIO(body))
        self._resolve = resolve

    def persistent_load(self, name: Any) -> object:
        return self._resolve(*name)


def main() -> None:
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # Whatever logs must not write into the stream.
        try:
            _Server(output).serve(sys.stdin.buffer)
        except BaseException:  # An ordinary exit would wait for threads that wait for the gateway.
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


if __name__ == "__main__":
    main()
