"""Changes some entries of the base's index, and leaves it as fresh as git would."""

import os
import stat
import struct
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gateway.core.repositories import PartChange
from gateway.sandboxes.git.folders import Spot, open_regular
from gateway.sandboxes.git.index import NO_STAT, STAGE, Entry, blob_id, by_name
from gateway.sandboxes.git.index_files import index_file, parse_index, tree_cache_without
from gateway.sandboxes.git.places import Place
from gateway.sandboxes.git.tracking import read_index
from gateway.sandboxes.trees.descent import Descent
from gateway.store.contents import Contents

_STAT = struct.Struct(">10I")
# Git reads a larger file itself, once, to learn that it is unchanged.
_MOST_HASHED_BYTES = 8 << 20
_SECOND_NS = 10**9


class IndexEdit:
    def __init__(
        self, steps: Sequence[PartChange], place: Place, id_size: int, contents: Contents
    ) -> None:
        old: dict[bytes, tuple[Entry, ...]] = {}
        new: dict[bytes, tuple[Entry, ...]] = {}
        self.conflicts = False
        for step in steps:
            before, after = (
                by_name(parse_index((digest and contents.read(digest)) or None, id_size))
                for digest in (step.old, step.new)
            )
            for name in before.keys() | after.keys():
                old.setdefault(name, before.get(name, ()))
                # Somebody else staged it between two steps, and reverting both would lose that.
                self.conflicts |= name in new and new[name] != before.get(name, ())
                new[name] = after.get(name, ())
        self._status, self._index = read_index(place, id_size)
        # Those that the index does not have yet, with the numbers of the entries that they replace.
        self.due: dict[bytes, tuple[range, tuple[Entry, ...]]] = {}
        for name in sorted(new):
            numbers = self._index.numbers(name)
            found = tuple(map(self._index.entry, numbers))
            if found != new[name] != old[name]:
                self.due[name] = numbers, new[name]
                self.conflicts |= found != old[name]
        self.conflicts |= any(self._clashes(name) for name in self.due if not old[name])

    @property
    def empties(self) -> bool:
        changes = self.due.values()
        return not self._index.size + sum(len(come) - len(gone) for gone, come in changes)

    def entries(self) -> Iterator[Entry]:
        return (entry for _, entries in self.due.values() for entry in entries)

    def content(self, worktree: Spot) -> bytes:
        """Called once the files are in place."""
        old = self._index
        with Descent(worktree.root, "") as descent:
            files = _Files(descent, worktree.below)
            edits = {
                name: (gone, [entry.encoded(files.stat_if_same(entry)) for entry in come])
                for name, (gone, come) in self.due.items()
            }
            for number in self._racy(files):
                if (name := old.name(number)) not in edits and len(old.numbers(name)) == 1:
                    entry = old.entry(number)
                    edits[name] = (
                        range(number, number + 1),
                        [entry.encoded(files.stat_if_same(entry))],
                    )
        index = old.spliced(edits[name] for name in sorted(edits))
        index.tree_cache = tree_cache_without(old.tree_cache, self.due, old.id_size)
        index.sparse |= any(entry.is_folder for entry in self.entries())
        return index_file(index, compact=old.version == 4)

    def _clashes(self, name: bytes) -> bool:
        """Whether one path would be both a file and a folder."""
        if any(entry.flags & STAGE for entry in self.due[name][1]):
            return False
        index = self._index
        above = [name[:at] for at, byte in enumerate(name[:-1]) if byte == ord("/")]
        near = {*above, *map(index.name, index.below(name))}
        return any(
            not entry.flags & STAGE
            for other in near
            for entry in (self.due[other][1] if other in self.due else index.at(other))
        )

    def _racy(self, files: "_Files") -> Iterator[int]:
        """Git distrusts entries as new as their index. A newer one must not vouch for them."""
        if self._status is None:
            return
        written_ns, index = self._status.st_mtime_ns, self._index
        second = (written_ns // _SECOND_NS & 0xFFFF_FFFF).to_bytes(4)
        at = index.body.find(second)
        while 0 <= at < index.end:
            number = bisect_left(index.offsets, at - 8)
            if index.offsets[number] == at - 8 and files.changed_since(
                index.name(number), written_ns
            ):
                yield number
            at = index.body.find(second, at + 1)


class _Files:
    def __init__(self, descent: Descent, top: str) -> None:
        self._descent, self._top = descent, top

    def changed_since(self, name: bytes, moment_ns: int) -> bool:
        with suppress(OSError):
            folder, last = self._descent.parent(f"{self._top}/{os.fsdecode(name)}")
            return os.stat(last, dir_fd=folder, follow_symlinks=False).st_ctime_ns >= moment_ns
        return False

    def stat_if_same(self, entry: Entry) -> bytes:
        """The sandbox's word that a file is unchanged could hide a change from the user's git."""
        if entry.flags or not stat.S_ISREG(entry.mode):
            return NO_STAT
        with suppress(OSError):
            if file := open_regular(self._descent, f"{self._top}/{os.fsdecode(entry.name)}"):
                with file:
                    status = os.fstat(file.fileno())
                    small = status.st_size <= _MOST_HASHED_BYTES
                    if small and blob_id(file.read(status.st_size + 1), len(entry.id)) == entry.id:
                        return _stat_data(status)
        return NO_STAT


def _stat_data(status: os.stat_result) -> bytes:
    times = (*divmod(status.st_ctime_ns, _SECOND_NS), *divmod(status.st_mtime_ns, _SECOND_NS))
    rest = (status.st_dev, status.st_ino, 0, status.st_uid, status.st_gid, status.st_size)
    return _STAT.pack(*(value & 0xFFFF_FFFF for value in (*times, *rest)))
