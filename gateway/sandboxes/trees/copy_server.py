"""The copy's end of the sync: lists, reads and writes files as the gateway asks.

It decides nothing. The gateway alone knows what the copy and the base last agreed on.
"""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from .batches import DATA_SIZE, PATHS_SIZE, PER_PATH, pack, unpack
from .copy_writes import IN_THE_WAY, WriteStep, remove_tree
from .descent import Descent
from .scratch_names import in_git_folder, looks_like_scratch
from .stamps import CLOSED, LISTED, SCRATCH, stamp_of
from .tree_watch import TooManyFiles, TreeWatch
from .tripwire import Tripwire


class CopyServer:
    """One thread calls `answer`. `locate` gives the folder on this machine for a sandbox path."""

    def __init__(self, locate: Callable[[str], str] = str) -> None:
        self._locate = locate
        # While the gateway sees the same id, the copy has stayed mounted in one sandbox.
        self._id = os.urandom(8).hex()
        self._watches: list[TreeWatch] = []
        # By top. None where scratch folders are listed like any other.
        self._scratch_names: dict[str, Sequence[str] | None] = {}
        self._excluded: set[str] = set()
        # The device and inode of each direct mount, which moves if a folder above it is renamed.
        self._mounts: set[tuple[int, int]] = set()
        self._followed: set[str] = set()
        # Changed paths that the gateway has yet to be told of.
        self._untold: list[str] = []
        self._descents: dict[str, Descent] = {}
        self._tripwire = Tripwire()
        # What the tripwire found, and the gateway has yet to be told.
        self._findings: list[tuple[str, str]] = []
        # The inodes that lost one of their names to a write, which changed the others' stamps.
        self._unlinked: set[int] = set()

    @property
    def changed(self) -> bool:
        """Any thread may ask."""
        return any(watch.pending for watch in self._watches) or bool(self._untold)

    def close(self) -> None:
        self._tripwire.clear()
        watches, self._watches = self._watches, []
        for watch in watches:
            watch.close()

    def answer(self, message: bytes) -> bytes:
        request, data = unpack(message)
        try:
            with ExitStack() as stack:
                self._descents = {
                    watch.top: stack.enter_context(watch.descent()) for watch in self._watches
                }
                reply: bytes = getattr(self, f"_{request['op']}")(request, data)
                return reply
        except TooManyFiles:
            return pack({"error": "too many files", "largest": self._largest_folders()})
        except OSError as error:
            return pack({"error": error.strerror or "failed", "errno": error.errno})

    def _open(self, request: Mapping[str, Any], data: memoryview) -> bytes:
        """Starts afresh, so that the next listing has every path."""
        self.close()
        self._scratch_names, self._followed, self._untold = request["scratch_names"], set(), []
        self._excluded = set(request["excluded"])
        for path in request["mounted"] if not self._mounts else ():
            status = os.lstat(self._locate(path))
            self._mounts.add((status.st_dev, status.st_ino))
        for top in self._scratch_names if request["emptied"] else ():
            for name in os.listdir(self._locate(top)):
                remove_tree(os.path.join(self._locate(top), name))
        # A session may go past the limit for a while. Only what would land is held to it.
        limit = 2 * request["max_files"]
        self._watches = [
            TreeWatch(self._locate(top), top, self._treat, limit, repair=True)
            for top in self._scratch_names
        ]
        for watch in self._watches if request["unchanged_since_ns"] else ():
            self._untold += watch.sketch(request["unchanged_since_ns"])
            _remove_strays(watch)
        return pack({})

    def _recheck(self, request: Mapping[str, Any], data: memoryview) -> bytes:
        for watch in self._watches:
            watch.look_again_in_turn(request["files"])
        return pack({})

    def _clock(self, request: Mapping[str, Any], data: memoryview) -> bytes:
        boot_id = ""
        with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
            boot_id = file.read()
        return pack({"now_ns": time.time_ns(), "boot_id": boot_id})

    def _treat(self, path: str, status: os.stat_result, inside: Sequence[str]) -> int:
        if path in self._excluded or (status.st_dev, status.st_ino) in self._mounts:
            return CLOSED
        names = self._scratch_names[self._watch_of(path).top]
        if names is None or path in self._followed:
            return LISTED
        return SCRATCH if looks_like_scratch(path, inside, names) else LISTED

    def _follow(self, request: Mapping[str, Any], data: memoryview) -> bytes:
        for path in request["paths"]:
            self._followed.add(path)
            self._watch_of(path).look_again(path)
        return pack({})

    def _list(self, request: Mapping[str, Any], data: memoryview) -> bytes:
        if request["scan"]:
            for watch in self._watches:
                first = not watch.count
                self._untold += watch.scan(everything=request["everything"])
                if first:
                    _remove_strays(watch)
                watch.strays.clear()
        entries, size = [], 0
        while self._untold and size < PATHS_SIZE:
            path = self._untold.pop()
            stamp = self._watch_of(path).stamp(path)
            entries.append((path, stamp.hex() if stamp else ""))
            size += len(path) + PER_PATH
        about = {"server": self._id, "count": sum(watch.count for watch in self._watches)}
        return pack({"entries": entries, "more": bool(self._untold), **about})

    def _read(self, request: Mapping[str, Any], data: memoryview) -> bytes:
        """Reads the first path from `offset` on, then as many of the others as fit."""
        pieces, found, room, offset = [], [], DATA_SIZE, request["offset"]
        for path in request["paths"]:
            try:
                status, piece = self._read_piece(path, offset, room)
            except OSError as error:
                if error.errno not in IN_THE_WAY:
                    raise
                found.append(("", 0))
            else:
                found.append((stamp_of(status).hex(), len(piece)))
                pieces.append(piece)
                room -= len(piece)
            offset = 0
            if room <= 0:
                break
        return pack({"files": found}, *pieces)

    def _read_piece(self, path: str, offset: int, room: int) -> tuple[os.stat_result, bytes]:
        descent = self._descent_of(path)
        folder, name = descent.parent(path)
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISLNK(status.st_mode):
            return status, os.fsencode(os.readlink(name, dir_fd=folder))
        if not stat.S_ISREG(status.st_mode):
            return status, b""
        if not status.st_mode & stat.S_IRUSR:
            os.chmod(name, stat.S_IMODE(status.st_mode) | stat.S_IRUSR, dir_fd=folder)
        fd = descent.open_file(path)
        try:
            status = os.fstat(fd)
            return status, os.pread(fd, max(0, min(room, status.st_size - offset)), offset)
        finally:
            os.close(fd)

    def _write(self, request: Mapping[str, Any], data: memoryview) -> bytes:
        """Gives each new stamp: "" if nothing is there, or None if the step was skipped."""
        stamps, start = [], 0
        for action, path, expected, mode, mtime_ns, offset, size in request["steps"]:
            step = WriteStep(self._descent_of(path), path, mode, mtime_ns, self._unlinked)
            # Or a folder that the sandbox removed would come back, with a mode that nobody chose.
            create = in_git_folder(path) or not request["watched"]
            stamp = step.take(action, expected, offset, data[start : start + size], create=create)
            start += size
            if stamp is not None and request["watched"]:
                self._watch_of(path).note(path, stamp or None)
            elif action != "piece" and request["watched"]:  # No event may have told why.
                self._watch_of(path).look_again(path.rpartition("/")[0])
            stamps.append(stamp if stamp is None else stamp.hex())
        return pack({"stamps": stamps})

    def _set_tripwire(self, request: Mapping[str, Any], data: memoryview) -> bytes:
        tripwire, self._findings = self._tripwire, []
        if request["afresh"]:
            tripwire.clear()
        watch = tripwire.watch_folder if request["folders"] else tripwire.watch_file
        for path in request["paths"]:
            self._findings += watch(self._descent_of(f"{path}/"), path)
        return self._more_findings(request, data)

    def _touched(self, request: Mapping[str, Any], data: memoryview) -> bytes:
        self._findings = [(path, "") for path in self._tripwire.touched(self._descent_of)]
        return self._more_findings(request, data)

    def _more_findings(self, request: Mapping[str, Any], data: memoryview) -> bytes:
        count = size = 0
        while count < len(self._findings) and size < PATHS_SIZE:
            size += len(self._findings[count][0]) + PER_PATH
            count += 1
        told, self._findings = self._findings[:count], self._findings[count:]
        return pack({"findings": told, "more": bool(self._findings)})

    def _watch_of(self, path: str) -> TreeWatch:
        for watch in self._watches:
            if path.startswith(f"{watch.top}/"):
                return watch
        raise FileNotFoundError(errno.ENOENT, "outside the copy")

    def _descent_of(self, path: str) -> Descent:
        return self._descents[self._watch_of(path).top]

    def _largest_folders(self) -> list[tuple[str, int]]:
        counts: dict[str, int] = {}
        for watch in self._watches:
            for folder, listing in watch.folders.items():
                outermost = "/".join(folder.split("/")[: watch.top.count("/") + 2])
                counts[outermost] = counts.get(outermost, 0) + len(listing)
        return sorted(counts.items(), key=lambda each: -each[1])[:5]


def _remove_strays(watch: TreeWatch) -> None:
    """Temporary files from a crash, or from the last session."""
    for path in watch.strays:
        remove_tree(watch.location + path[len(watch.top) :])
