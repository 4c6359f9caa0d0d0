"""Keeps a request's whole body, so that it can be judged and shown before any of it is sent."""

import asyncio
import hashlib
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from gateway.core.errors import OverCapacity
from gateway.sandboxes.disk.room import Room
from gateway.sandboxes.egress.config import EgressConfig
from gateway.sandboxes.egress.errors import Overloaded, Refused
from gateway.sandboxes.egress.streams import CHUNK_BYTES

_IN_MEMORY_BYTES = 64 * 1024


class Spool:
    """`file` has no name, so a crash leaves nothing behind. Use it in a thread."""

    def __init__(self, file: IO[bytes], reserve: Callable[[int], Awaitable[None]]) -> None:
        self.file = file
        self.size = 0
        self._reserve = reserve
        self._hash = hashlib.sha256()

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    async def add(self, data: bytes) -> None:
        await self._reserve(len(data))
        self.size += len(data)
        try:
            await asyncio.to_thread(self._write, data)
        except OSError as error:
            raise Overloaded(f"the gateway cannot keep the request: {error.strerror}") from None

    async def read(self, start: int, count: int) -> bytes:
        return await asyncio.to_thread(self._read, start, count)

    async def chunks(self) -> AsyncIterator[bytes]:
        for start in range(0, self.size, CHUNK_BYTES):
            yield await self.read(start, CHUNK_BYTES)

    def _write(self, data: bytes) -> None:
        self._hash.update(data)
        self.file.write(data)
        self.file.flush()

    def _read(self, start: int, count: int) -> bytes:
        self.file.seek(start)
        return self.file.read(count)


class Spools:
    """Bounds the disk that one session's bodies take, and that all of them take."""

    def __init__(self, config: EgressConfig, folder: Path) -> None:
        # Set once there are sandboxes. It counts bodies towards the session's limit and the floor.
        self.room: Room | None = None
        self._config = config
        self._folder = folder
        self._by_session = Counter[str]()
        self._total = 0

    @contextmanager
    def open(self, session_id: str) -> Iterator[Spool]:
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(self._folder)) as file:
            spool = Spool(file, partial(self._reserve, session_id))
            try:
                yield spool
            finally:
                self._total -= spool.size
                self._by_session -= Counter({session_id: spool.size})
                if self.room:
                    self.room.release_body(session_id, spool.size)

    async def _reserve(self, session_id: str, count: int) -> None:
        if self.room:
            try:
                await self.room.for_body(session_id, count)
            except OverCapacity as error:
                raise Overloaded(
                    f"the gateway cannot keep the request. {error.detail[:-1]}"
                ) from None
        try:
            self._count(session_id, count)
        except (Refused, Overloaded):
            if self.room:
                self.room.release_body(session_id, count)
            raise

    def _count(self, session_id: str, count: int) -> None:
        if self._by_session[session_id] + count > (limit := self._config.max_session_spool_bytes):
            raise Refused(
                f"the gateway must read it whole first, and keeps at most {limit:,} bytes for a "
                "session (egress.max_session_spool_bytes)"
            )
        if self._total + count > (limit := self._config.max_spool_bytes):
            raise Overloaded(f"the gateway already keeps {limit:,} bytes (egress.max_spool_bytes)")
        self._by_session[session_id] += count
        self._total += count
