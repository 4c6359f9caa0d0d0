"""Knows what a folder tree holds, and finds what changed by listing only the folders that did.

Each folder has a one-shot watch, which is set again just before the folder is listed. So a
flood of writes costs one event for each folder, and no change falls between a listing and a watch.
A folder that cannot be watched is listed every time.
"""

from __future__ import annotations

import errno
import os
import stat
import time
from binascii import crc32
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from .descent import Descent
from .folder_events import FolderEvents, InotifyEvents
from .scratch_names import in_git_folder
from .stamps import (
    CLOSED,
    LISTED,
    STAGING_PREFIX,
    folder_state,
    inode_of,
    is_folder,
    sketch_of,
    stamp_of,
    status_of,
)

# Given a folder's path, status and names, says whether it is LISTED, SCRATCH or CLOSED.
Treatment = Callable[[str, os.stat_result, Sequence[str]], int]

MAX_FOLDER_PATH = 3000
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
# File times advance in ticks, so a second write within this long can leave a stamp as it was.
_TICK_NS = 20_000_000
_SECOND_NS = 10**9
_MAX_CHECKSUMMED = 1 << 20


class TooManyFiles(Exception):
    """The scan stopped at its limit. `TreeWatch.folders` has what it had found."""


class TreeWatch:
    """One thread at a time may scan. Any thread may read, since a listing is never half made.

    With `repair`, a folder that its owner cannot list gets that right back. Otherwise it is CLOSED.
    """

    def __init__(
        self,
        location: str,
        top: str,
        treat: Treatment,
        max_files: int,
        *,
        repair: bool = False,
        events: FolderEvents | None = None,
    ) -> None:
        self.location = location
        self.top = top
        # For each folder, the stamp of each name in it.
        self.folders: dict[str, dict[str, bytes]] = {top: {}}
        self._treat = treat
        self._max_files = max_files
        self._repair = repair
        self.count = 0
        # With `repair`, the paths that were left out for having a temporary file's name.
        self.strays: set[str] = set()
        self._due = {top}
        self._changed: set[str] = set()
        self._scanning = False
        self._unwatched: set[str] = set()
        # The checksums of files that were written within a tick of being listed, by folder.
        self._recent: dict[str, dict[str, int]] = {}
        self._wait_until_ns = 0
        self._saw_hard_link = self._sketching = False
        # A sketched file with an older ctime is unchanged. The other is by the monotonic clock.
        self._sketched_ns = self._sketch_ended_ns = 0
        # The folders that `look_again_in_turn` has yet to reach.
        self._turn: list[str] = []
        self._events = events or InotifyEvents()

    def close(self) -> None:
        self._events.close()

    def descent(self) -> Descent:
        return Descent(self.location, self.top)

    @property
    def pending(self) -> bool:
        """Whether a scan could find anything."""
        return bool(
            self._events.pending()
            or self._scanning
            or self._due
            or self._changed
            or self._unwatched
        )

    def will_report(self, path: str) -> bool:
        """Whether a scan that failed has listed a change to it."""
        return path in self._changed

    def stamp(self, path: str) -> bytes | None:
        folder, _, name = path.rpartition("/")
        listing = self.folders.get(folder)
        return listing.get(name) if listing else None

    def entries(self, below: str | None = None) -> Iterator[tuple[str, bytes]]:
        """Every path and its stamp, each folder before what it holds."""
        waiting = [below or self.top]
        while waiting:
            folder = waiting.pop()
            for name, stamp in self.folders.get(folder, {}).items():
                path = f"{folder}/{name}"
                yield path, stamp
                if is_folder(stamp):
                    waiting.append(path)

    def look_again(self, folder: str) -> None:
        """For a folder that `treat` would now answer differently about."""
        self._due.add(folder)

    def look_again_in_turn(self, files: int) -> None:
        """Has the next scan list about this many files again, so that all are listed in the end."""
        for _ in range(len(self.folders)):
            if files <= 0:
                return
            self._turn = self._turn or sorted(self.folders, reverse=True)
            self._due.add(folder := self._turn.pop())
            files -= len(self.folders.get(folder, ())) + 1

    def sketch(self, unchanged_since_ns: int) -> set[str]:
        """A first scan that is several times quicker, for a tree whose contents are known.

        Outside `.git` it reads only names. It returns the paths in `.git`, and the folders that are
        not listed. Later scans report any file that changed after the given time.
        """
        # File times lag behind the clock by up to a tick.
        self._wait_until_ns, self._sketching = unchanged_since_ns + _TICK_NS, True
        try:
            found = self.scan()
        finally:
            self._sketching = False
        self._sketched_ns, self._sketch_ended_ns = unchanged_since_ns, time.monotonic_ns()
        return {path for path in found if in_git_folder(path) or folder_state(self.stamp(path))}

    def note(self, path: str, stamp: bytes | None) -> None:
        """Records a change that the scanning thread made itself, so that no scan reports it."""
        above, _, name = path.rpartition("/")
        folder = above
        if folder not in self.folders and stamp is None:
            return
        while above not in self.folders:  # It was made on the way, and the next scan lists it.
            self.folders[above] = {}
            above = above.rpartition("/")[0]
            self._due.add(above)
        listing = self.folders[folder]
        self.count += (stamp is not None) - (name in listing)
        self._recent.get(folder, {}).pop(name, None)
        if stamp is None:
            listing.pop(name, None)
        else:
            listing[name] = stamp
        if is_folder(stamp):
            self.folders.setdefault(path, {})
            self._due.add(path)
        elif path in self.folders:
            self._forget(path)
        self._changed.discard(path)

    def scan(self, *, everything: bool = False) -> set[str]:
        """The paths that changed since the last scan. After an error, the next scan has them.

        `everything` also finds what raises no event: a write through a hard link that has since
        been removed, through `mmap`, or from another machine.
        """
        self._scanning = True
        try:
            # If the clock is set back, a later change can get an older time.
            ended_ns = time.time_ns() - (time.monotonic_ns() - self._sketch_ended_ns)
            self._sketched_ns = min(self._sketched_ns, ended_ns - _TICK_NS)
            stirred = self._events.take(self.count)
            self._due.update(stirred or (), self._unwatched)
            self._due.update(self.folders if everything or stirred is None else ())
            first, self._saw_hard_link = not self.count, False
            self._list_due()
            if self._saw_hard_link and not (everything or first or stirred is None):
                self._due.update(self.folders)  # The file's other names raised no event.
                self._list_due()
            if (wait_ns := self._wait_until_ns - time.time_ns()) > 0:
                time.sleep(min(wait_ns, _TICK_NS) / 1e9)
            changed, self._changed, self._wait_until_ns = self._changed, set(), 0
            return changed
        finally:
            self._scanning = False

    def _list_due(self) -> None:
        waiting = sorted(self._due, reverse=True)
        with self.descent() as descent:
            while waiting:
                folder = waiting.pop()
                if folder not in self._due:
                    continue
                before = self.count
                inside = self._list(descent, folder) if folder in self.folders else []
                self._due.discard(folder)
                self._due.update(inside)
                waiting += inside
                if self.count > max(self._max_files, before):
                    raise TooManyFiles
        # Not sooner, since a folder that was still due may have been emptied.
        if self.count > self._max_files:
            raise TooManyFiles

    def _list(self, descent: Descent, folder: str) -> list[str]:
        """Returns the folders in it that must be listed too."""
        self._watch(folder)
        try:
            fd = self._enter(descent, folder)
            status, names = os.fstat(fd), os.listdir(fd)
            if folder == self.top:
                state = LISTED
            elif len(folder) > MAX_FOLDER_PATH:
                state = CLOSED
            else:
                state = self._treat(folder, status, names)
            if self._sketching and state == LISTED and not in_git_folder(folder):
                inside = self._sketch(folder, fd)
            else:
                inside = self._compare(folder, fd, names if state == LISTED else ())
        except OSError as error:
            if folder == self.top or (error.errno not in _GONE and self._repair):
                raise
            if error.errno in _GONE:
                return []  # The folder above it has an event.
            if error.errno != errno.EACCES:
                raise
            self._unwatched.discard(folder)
            above, name = descent.parent(folder)
            status, state = os.stat(name, dir_fd=above, follow_symlinks=False), CLOSED
            inside = self._compare(folder, -1, ())
        stamp, known = stamp_of(status, state), self.stamp(folder)
        if is_folder(known) and known != stamp:
            above_path, _, name = folder.rpartition("/")
            self.folders[above_path][name] = stamp
            self._changed.add(folder)
        return inside

    def _enter(self, descent: Descent, folder: str) -> int:
        if self._repair:
            location = self.location + folder[len(self.top) :]
            mode = os.lstat(location).st_mode
            if stat.S_ISDIR(mode) and mode & 0o500 != 0o500:
                os.chmod(location, stat.S_IMODE(mode) | 0o700)
                self._watch(folder)
        return descent.folder(folder)

    def _watch(self, folder: str) -> None:
        if self._events.watch(self.location + folder[len(self.top) :], folder):
            self._unwatched.discard(folder)
        else:
            self._unwatched.add(folder)

    def _sketch(self, folder: str, fd: int) -> list[str]:
        with os.scandir(fd) as entries:
            listing = {entry.name: sketch_of(entry) for entry in entries}
        # These need their stamps, or to be told apart.
        if ".git" in map(str.lower, listing) or STAGING_PREFIX in "/".join(listing):
            return self._compare(folder, fd, list(listing))
        inside = [f"{folder}/{name}" for name, stamp in listing.items() if stamp[1]]
        self.folders.update((path, {}) for path in inside)
        self.folders[folder] = listing
        self.count += len(listing)
        return inside

    def _compare(self, folder: str, fd: int, names: Sequence[str]) -> list[str]:
        old, new, inside = self.folders[folder], {}, []
        were_recent, recent = self._recent.get(folder, {}), {}
        recent_from_ns = time.time_ns() - _TICK_NS
        for name in names:
            if name.startswith(STAGING_PREFIX):
                if self._repair:
                    self.strays.add(f"{folder}/{name}")
                continue
            try:
                status = os.stat(name, dir_fd=fd, follow_symlinks=False)
            except FileNotFoundError:
                continue
            stamp, known = stamp_of(status), old.get(name)
            if stat.S_ISDIR(status.st_mode):
                if known and status_of(known)[::4] == (status.st_mode, status.st_ino):
                    new[name] = known
                    continue
                inside.append(f"{folder}/{name}")
            elif (is_recent := _last_tick_ns(status) > recent_from_ns) or name in were_recent:
                checksum = self._checksum(fd, name, status)
                if checksum != were_recent.get(name, checksum):
                    known = None
                if is_recent:
                    recent[name] = checksum
            if known and not known[1] and status.st_ctime_ns < self._sketched_ns:
                known = stamp if inode_of(known) == status.st_ino else None
            if stamp == known:
                new[name] = known
                continue
            new[name] = stamp
            self._changed.add(f"{folder}/{name}")
            if status.st_nlink > 1 and stat.S_ISREG(status.st_mode) and "/.git/" not in folder:
                self._saw_hard_link = True
        for path in inside:
            self.folders.setdefault(path, {})
        self.folders[folder] = new
        self.count += len(new) - len(old)
        self._recent.pop(folder, None)
        if recent:
            self._recent[folder] = recent
        for name, known in old.items():
            if name not in new:
                self._changed.add(f"{folder}/{name}")
            if is_folder(known) and not is_folder(new.get(name)):
                self._forget(f"{folder}/{name}")
        return inside

    def _checksum(self, folder: int, name: str, status: os.stat_result) -> int:
        """For a large file it is cheaper to let the tick pass before anybody reads it."""
        if status.st_size > _MAX_CHECKSUMMED:
            self._wait_until_ns = max(self._wait_until_ns, status.st_ctime_ns + _TICK_NS)
        elif stat.S_ISREG(status.st_mode):
            with suppress(OSError):
                fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
                try:
                    return crc32(os.read(fd, status.st_size))
                finally:
                    os.close(fd)
        return 0

    def _forget(self, top: str) -> None:
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            listing = self.folders.pop(folder, {})
            self.count -= len(listing)
            self._recent.pop(folder, None)
            self._unwatched.discard(folder)
            for name, stamp in listing.items():
                self._changed.add(f"{folder}/{name}")
                if is_folder(stamp):
                    waiting.append(f"{folder}/{name}")


def _last_tick_ns(status: os.stat_result) -> int:
    """HFS+ keeps times in whole seconds, and FAT in twos."""
    ctime_ns = status.st_ctime_ns
    return ctime_ns if ctime_ns % _SECOND_NS else ctime_ns + 2 * _SECOND_NS
