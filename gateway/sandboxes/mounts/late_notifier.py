"""Stands in for `Inotify` where there is none.

Late events may be merged or repeated, so none is taken at its word: each only has the folder
scanned again.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from gateway.host import late_events
from gateway.sandboxes.mounts.inotify import Listener

# A scan lists folders without looking at each file, so one folder costs as much as this many.
_FILES_PER_FOLDER = 10
# Between calls, a busy folder is scanned no more often than this.
_PAUSE_S = 0.25


@dataclass(slots=True)
class _Watch:
    events: late_events.LateEvents
    paths: set[str] = field(default_factory=set)
    stirred: bool = False
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class LateNotifier:
    is_prompt = False

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._watches: dict[Listener, _Watch] = {}

    def close(self) -> None:
        for listener in tuple(self._watches):
            self.forget(listener)

    def watch(self, listener: Listener, host_path: str, label: str, also: int = 0) -> None:
        """The first path is the listener's root, whose watch covers the rest."""
        if listener not in self._watches:
            events = late_events.LateEvents(host_path, partial(self._hear, listener))
            self._watches[listener] = _Watch(events)
        watch = self._watches[listener]
        if listener.has_rules and not watch.paths:
            watch.events.listen()
        if not self._is_large(watch):
            watch.paths.add(host_path)

    def forget(self, listener: Listener) -> None:
        if watch := self._watches.pop(listener, None):
            watch.events.close()

    def drain(self) -> None:
        for listener, watch in tuple(self._watches.items()):
            if watch.stirred:
                watch.stirred = False
                listener.may_have_changed()

    async def catch_up(self, listener: Listener) -> None:
        if (watch := self._watches.get(listener)) is None:
            return
        async with watch.turn:
            heard_all = self._is_large(watch) and await asyncio.to_thread(watch.events.catch_up)
            if watch.stirred or not heard_all:
                watch.stirred = False
                listener.may_have_changed()

    def _is_large(self, watch: _Watch) -> bool:
        return len(watch.paths) * _FILES_PER_FOLDER > late_events.FEW_FILES

    def _hear(self, listener: Listener, path: str, is_folder: bool) -> None:
        if (watch := self._watches.get(listener)) and not watch.stirred:
            watch.stirred = True
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._loop.call_later, _PAUSE_S, self.drain)
