"""Detects when a mask or read-only mount disappears, as when the host replaces that file."""

from __future__ import annotations

import os
import re
import select
from collections.abc import Callable

from runner import RequestRefused
from runner.loop import SelectLoop

_TABLE = "/proc/self/mountinfo"
_COMPARE_EVERY_S = 0.05


class MountGuard:
    def __init__(self, loop: SelectLoop, on_lost: Callable[[str], None]) -> None:
        self._on_lost = on_lost
        # Tracked by mount id, because a mount's path changes when its folder is renamed.
        self._watched: dict[str, bytes] = {}
        self._loop = loop
        self._hears_changes = True
        try:
            loop.watch(os.open(_TABLE, os.O_RDONLY), self._compare, select.EPOLLPRI)
        except PermissionError:  # gVisor reports none, so the table is read again and again.
            self._hears_changes = False
        # A change is reported once per open file, so `check` needs its own descriptor.
        self._changes = select.poll()
        self._changes.register(os.open(_TABLE, os.O_RDONLY), select.POLLPRI)

    def watch(self, paths: list[str]) -> None:
        ids = {path: mount_id for mount_id, path in _mounts().items()}
        ids.update(self._watched)
        for path in paths:
            if path not in ids:
                raise RequestRefused(f"nothing is mounted at {path}")
        self._watched = {path: ids[path] for path in paths}
        if not self._hears_changes:
            self._keep_comparing()

    def check(self) -> None:
        """Reports a lost mount now, ahead of the event loop. Cheap enough for every result."""
        if self._changes.poll(0) if self._hears_changes else self._watched:
            self._compare()

    def _keep_comparing(self) -> None:
        if self._watched:
            self._loop.after(_COMPARE_EVERY_S, self._keep_comparing)
            self._compare()

    def _compare(self) -> None:
        mounts = _mounts()
        lost = [path for path, mount_id in self._watched.items() if mount_id not in mounts]
        if lost:
            self._watched = {}
            self._on_lost(lost[0])


def _mounts() -> dict[bytes, str]:
    with open(_TABLE, "rb") as table:
        rows = [line.split(b" ") for line in table]
    return {row[0]: os.fsdecode(re.sub(rb"\\([0-7]{3})", _unescape, row[4])) for row in rows}


def _unescape(octal: re.Match[bytes]) -> bytes:
    return bytes([int(octal[1], 8)])
