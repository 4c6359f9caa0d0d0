"""Whose code is exchanged next. Anyone can bring a made-up one, and only the provider can tell."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.core.bounded import MB, BoundedCache
from gateway.core.errors import Unavailable

# A flood must not use up the connections that fetches need, or the provider's allowance for us.
_OF_ONE_SOURCE = 4
_OF_SUSPECTS = 8
_IN_ALL = 16
_SUSPECT_FOR_S = 60
_MAX_WAITING = 1000
WAIT_S = 5


class Turns:
    """A *source* is a browser that has signed in before, or else a network address.

    One whose code was lately refused is a suspect. Suspects go last, and never take every place.
    """

    def __init__(self) -> None:
        self._under_way = Counter[str]()
        self._refused_at = BoundedCache[str, float](8 * MB)
        # Oldest first.
        self._waiting: dict[asyncio.Future[None], str] = {}

    def note_refusal(self, source: str) -> None:
        self._refused_at.keep(source, time.monotonic())

    @asynccontextmanager
    async def turn(self, source: str) -> AsyncIterator[None]:
        granted = asyncio.get_running_loop().create_future()
        self._waiting[granted] = source
        try:
            self._grant()
            if len(self._waiting) > _MAX_WAITING:
                self._turn_away_one()
            await asyncio.wait([granted], timeout=WAIT_S)
            if not granted.done() or granted.cancelled():
                raise Unavailable("Too many sign-ins are waiting. Try again.", retry_after_s=WAIT_S)
            yield
        finally:
            self._waiting.pop(granted, None)
            if granted.done() and not granted.cancelled():
                self._under_way -= Counter([source])
                self._grant()

    def _grant(self) -> None:
        while (busy := self._under_way.total()) < _IN_ALL:
            # Newest first: someone who shares a flood's address then need not wait behind it all.
            latest = {source: granted for granted, source in self._waiting.items()}
            ready = [
                source
                for source in reversed(latest)
                if self._under_way[source] < _OF_ONE_SOURCE
                and (busy < _OF_SUSPECTS or not self._is_suspect(source))
            ]
            if not ready:
                return
            source = min(ready, key=lambda each: (self._is_suspect(each), self._under_way[each]))
            del self._waiting[latest[source]]
            self._under_way[source] += 1
            latest[source].set_result(None)

    def _turn_away_one(self) -> None:
        [(greediest, _)] = Counter(self._waiting.values()).most_common(1)
        oldest = next(each for each, source in self._waiting.items() if source == greediest)
        del self._waiting[oldest]
        oldest.cancel()

    def _is_suspect(self, source: str) -> bool:
        refused_at = self._refused_at.get(source)
        return refused_at is not None and time.monotonic() - refused_at < _SUSPECT_FOR_S
