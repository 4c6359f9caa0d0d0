"""A running call's output, for whoever follows it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass

# A follower who falls further behind is told how much was skipped. The command never waits.
_KEPT_CHARACTERS = 1_000_000
_KEPT_CHUNKS = 10_000


@dataclass(frozen=True, slots=True)
class Chunk:
    stream: str
    text: str
    skipped: int = 0


class OutputFeed:
    def __init__(self) -> None:
        # Each with the number of characters written before it.
        self._kept: deque[tuple[int, str, str]] = deque(maxlen=_KEPT_CHUNKS)
        self._written = 0
        self._closed = False
        self._changed = asyncio.Event()

    def write(self, stream: str, text: str) -> None:
        self._kept.append((self._written, stream, text))
        self._written += len(text)
        while len(self._kept) > 1 and self._written - self._kept[0][0] > _KEPT_CHARACTERS:
            self._kept.popleft()
        self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def follow(self) -> AsyncIterator[Chunk]:
        position = 0
        while position < self._written or not self._closed:
            if position == self._written:
                self._changed.clear()
                await self._changed.wait()
            for start, stream, text in [kept for kept in self._kept if kept[0] >= position]:
                yield Chunk(stream, text, skipped=start - position)
                position = start + len(text)
