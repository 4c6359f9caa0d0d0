"""Watches a tree through watchdog, where there is no inotify. On macOS that is FSEvents.

Its events come late. To learn that it has caught up, it makes and removes a *cookie* file, and
waits to hear of it.
"""

import os
import secrets
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from gateway.core.changes import STAGING_PREFIX
from gateway.core.path_pattern import folded

log = structlog.get_logger()

# Up to this many files, looking at them all is about as quick as a cookie, and misses nothing.
FEW_FILES = 2000
COOKIE_WAIT_S = 2.0
# After a cookie went unheard, how long callers are told at once to look at everything.
_DISTRUST_S = 60
_COOKIE = f"{STAGING_PREFIX}cookie-"
_CHANGES: list[type[events.FileSystemEvent]] = [
    *(events.FileCreatedEvent, events.FileDeletedEvent, events.FileMovedEvent),
    *(events.FileModifiedEvent, events.FileAttribEvent, events.FileClosedEvent),
    *(events.DirCreatedEvent, events.DirDeletedEvent, events.DirMovedEvent),
    *(events.DirAttribEvent, events.EventsLostEvent),
]


class LateEvents(events.FileSystemEventHandler):
    """`hear` is called in watchdog's thread, with each changed path and whether it is a folder.

    It is given the root itself if events were lost. One thread at a time may use the methods.
    """

    def __init__(self, root: str, hear: Callable[[str, bool], None]) -> None:
        self._root, self._hear = root, hear
        self._observer: BaseObserver | None = None
        self._identity: tuple[int, int] | None = None
        self._cookie, self._heard = "", threading.Event()
        self._distrusted_until = 0.0

    def listen(self) -> bool:
        """True if it was already listening to the folder that is now at the root."""
        try:
            status = os.lstat(self._root)
            identity = status.st_dev, status.st_ino
            if self._observer and identity == self._identity:
                return True
            self.close()
            observer = _new_observer()
            self._observer, self._identity = observer, identity
            observer.schedule(self, self._root, recursive=True, event_filter=_CHANGES)
            observer.start()
        except (OSError, RuntimeError, SystemError) as error:
            self._distrust(str(error))
        return False

    def catch_up(self) -> bool:
        """It blocks. True if every change so far has been heard. Otherwise, look at everything."""
        if time.monotonic() < self._distrusted_until or not self.listen():
            return False
        self._heard.clear()
        self._cookie = _COOKIE + secrets.token_hex(8)
        # Editors, build tools and git itself take no notice of a file in `.git`.
        if not any(_touch(at, self._cookie) for at in (f"{self._root}/.git", self._root)):
            return False
        if self._heard.wait(COOKIE_WAIT_S):
            return True
        self._distrust("its events do not arrive in time")
        return False

    def close(self) -> None:
        observer, self._observer = self._observer, None
        if observer:
            observer.stop()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        for path in map(os.fsdecode, filter(None, (event.src_path, event.dest_path))):
            name = path.rpartition("/")[2]
            # Under another name for the root, no other event would be understood either.
            if name == self._cookie and folded(path).startswith(f"{folded(self._root)}/"):
                self._heard.set()
            elif not name.startswith(_COOKIE):
                self._hear(path, event.is_directory)

    def _distrust(self, reason: str) -> None:
        log.warning("folder.not_watched", folder=self._root, reason=reason)
        self._distrusted_until = time.monotonic() + _DISTRUST_S
        self.close()


class LateFolderEvents:
    """Implements `sandboxes.trees.folder_events.FolderEvents`."""

    def __init__(self, root: str) -> None:
        self._root = folded(root)
        self._events = LateEvents(root, self._hear)
        self._lock = threading.Lock()
        # By folded location, since an event may spell a path otherwise than a listing does.
        self._watched: dict[str, set[str]] = {}
        self._changed: set[str] = set()
        self._lost = False

    def pending(self) -> bool:
        return True

    def watch(self, location: str, folder: str) -> bool:
        with self._lock:
            self._watched.setdefault(folded(location), set()).add(folder)
        return True

    def take(self, files: int) -> set[str] | None:
        caught_up = files > FEW_FILES and self._events.catch_up()
        with self._lock:
            changed, self._changed = self._changed, set()
            lost, self._lost = self._lost, False
            if caught_up and not lost:
                return changed
            self._watched.clear()
            return None

    def close(self) -> None:
        self._events.close()

    def _hear(self, path: str, is_folder: bool) -> None:
        path = folded(path).rstrip("/")
        with self._lock:
            self._lost |= path == self._root
            for each in (path.rpartition("/")[0], *([path] if is_folder else [])):
                self._changed.update(self._watched.pop(each, ()))


def _touch(folder: str, name: str) -> bool:
    with suppress(OSError):
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=fd))
            os.unlink(name, dir_fd=fd)
            return True
        finally:
            os.close(fd)
    return False


def _new_observer() -> BaseObserver:
    return fsevents_observer() if sys.platform == "darwin" else Observer()


def fsevents_observer() -> BaseObserver:
    from watchdog.observers.fsevents import FSEventsEmitter  # Only macOS can import it.

    class Emitter(FSEventsEmitter):
        def queue_events(self, timeout: float, batch: list[Any]) -> None:  # type: ignore[override]
            # watchdog passes over the flags by which FSEvents says that it has left events out.
            if any(each.must_scan_subdirs or each.is_mount or each.is_unmount for each in batch):
                self.queue_event(events.DirAttribEvent(self.watch.path))
            # It also drops the making of a name for a file that it has seen, as a hard link's is.
            for path in (each.path for each in batch if each.is_created):
                if _COOKIE not in path:
                    self.queue_event(events.FileCreatedEvent(path))
            # A cookie must be heard after all else that came with it.
            super().queue_events(timeout, sorted(batch, key=lambda each: _COOKIE in each.path))

    return BaseObserver(Emitter, latency=0)
