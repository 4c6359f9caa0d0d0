"""Freezes changed paths: their new and old bytes go into the content store. It blocks."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gateway.core.changes import FileChange, Version
from gateway.sandboxes.sync.agreement import Agreement
from gateway.sandboxes.sync.base_tree import may, opened
from gateway.sandboxes.sync.base_view import BaseView, read_link
from gateway.sandboxes.sync.collisions import colliding
from gateway.sandboxes.sync.inbound import GONE
from gateway.sandboxes.sync.links import resolve, stays_inside
from gateway.sandboxes.sync.remote_copy import RemoteCopy, Vanished
from gateway.sandboxes.sync.sorting import ESCAPING, SILENTLY, Sorted
from gateway.sandboxes.sync.visibility import Visibility
from gateway.sandboxes.trees.descent import Descent
from gateway.sandboxes.trees.stamps import (
    SCRATCH,
    folder_state,
    is_file,
    is_folder,
    is_link,
    stamp_of,
    status_of,
)
from gateway.store.contents import Contents

_MAX_LINK_BYTES = 4095
# How much all files together may have grown since they were listed, beyond an eighth each.
_GROWTH_BYTES = 1 << 20


@dataclass(slots=True)
class Frozen:
    changes: dict[str, FileChange] = field(default_factory=dict)
    # The copy's stamp for each of them, and for each path that turned out to match the base.
    stamps: dict[str, bytes] = field(default_factory=dict)
    # The base's stamp for each path that matches it, or that it keeps for what the sandbox lacks.
    matching: dict[str, bytes] = field(default_factory=dict)
    # Paths that the user changed too.
    conflicts: set[str] = field(default_factory=set)
    # Folders that the sandbox removed, and that hold files which it could not see.
    not_removed: set[str] = field(default_factory=set)
    # Folders that it replaced with a file or link, and that hold the user's scratch folders.
    over_scratch: set[str] = field(default_factory=set)
    # Paths below something that is not a folder, which no honest runner reports.
    impossible: set[str] = field(default_factory=set)
    # New paths that the base would take for others, since it ignores case or Unicode's forms.
    colliding: set[str] = field(default_factory=set)
    undoable: bool = True


@dataclass(frozen=True, slots=True)
class Freezer:
    """Raises OSError if the content store cannot be written."""

    view: BaseView
    remote: RemoteCopy
    agreement: Agreement
    visibility: Visibility
    contents: Contents
    undo_bytes: int

    def freeze(self, paths: Sorted, since: int | None) -> Frozen:
        frozen = Frozen()
        versions = dict(self._read(paths, frozen))
        self._keep_escaping_links(versions, paths, frozen)
        replaced = (self.view.stamp(path) for path in versions if path not in paths.scratch)
        size = sum(status_of(stamp).size for stamp in replaced if is_file(stamp))
        frozen.undoable = size <= self.undo_bytes
        with self.view.descents() as descent_to:
            for path, after in sorted(versions.items()):
                self._compare(descent_to(path), path, after, paths, frozen, since)
        self._spare_folders(paths, frozen)
        self._add_parents(paths, frozen)
        self._find_collisions(paths, frozen)
        return frozen

    def _read(self, paths: Sorted, frozen: Frozen) -> Iterator[tuple[str, Version | None]]:
        wanted = []
        for path, stamp in sorted(paths.leaving.items()):
            if is_file(stamp) or is_link(stamp):
                wanted.append(path)
                continue
            frozen.stamps[path] = stamp
            yield path, Version("folder", status_of(stamp).mode & 0o777 | 0o700) if stamp else None
        room = _GROWTH_BYTES
        for path, stamp, pieces in self.remote.read(wanted):
            listed = paths.leaving[path]
            # It was checked against the limits at its listed size. A log may have grown a little.
            if not stamp or is_link(stamp) != is_link(listed) or is_file(stamp) != is_file(listed):
                continue
            status = status_of(stamp)
            growth = max(0, status.size - status_of(listed).size * 9 // 8)
            if growth > room or (is_link(stamp) and status.size > _MAX_LINK_BYTES):
                continue
            room -= growth
            with suppress(Vanished):
                digest, size = self.contents.add(pieces)
                frozen.stamps[path] = stamp
                mtime_ns = max(status.mtime_ns, 1)
                if is_link(stamp):
                    yield path, Version("link", 0o777, digest, size, mtime_ns)
                else:
                    yield path, Version("file", status.mode & 0o777 | 0o400, digest, size, mtime_ns)

    def _keep_escaping_links(
        self, versions: dict[str, Version | None], paths: Sorted, frozen: Frozen
    ) -> None:
        links = self.visibility.links.targets
        new = {
            path: os.fsdecode(self.contents.read(version.digest))
            for path, version in versions.items()
            if version and version.kind == "link"
        }

        def target_of(path: str) -> str | None:
            return new.get(path) if path in versions else links.get(path)

        def is_safe(path: str, target: str) -> bool:
            base = self.view.tree_of(path).base
            if path in paths.scratch or target == links.get(path):
                return True
            return (
                stays_inside(path, target, base) and resolve(path, self.view, target_of) is not None
            )

        # Leaving one out can change where another leads.
        while unsafe := [
            path for path, to in new.items() if not to or "\0" in to or not is_safe(path, to)
        ]:
            for path in unsafe:
                del versions[path], new[path], frozen.stamps[path]
                paths.staying[path] = ESCAPING

    def _compare(
        self,
        descent: Descent,
        path: str,
        after: Version | None,
        paths: Sorted,
        frozen: Frozen,
        since: int | None,
    ) -> None:
        listed = self.view.stamp(path)
        if path in paths.scratch or path in paths.over_hidden:
            before, stamp = _described(listed), listed  # Its bytes are not to be read.
        else:
            try:
                before, stamp = self._in_base(descent, path, listed, frozen)
            except PermissionError:
                paths.over_hidden.add(path)
                before, stamp = _described(listed), listed
        if _is_same(before, after) and path not in paths.over_hidden:
            frozen.matching[path] = stamp
            return
        frozen.changes[path] = FileChange(path, before, after)
        agreed = self.agreement.of(path)[0]
        only_folders = all(each is None or each.kind == "folder" for each in (before, after))
        if only_folders or path in paths.scratch or self.visibility.hides(path):
            return
        saved_meanwhile = since is not None and self.agreement.entered.get(path, 0) > since
        if not _is_unwritten(stamp, agreed) or path in self.agreement.moved or saved_meanwhile:
            frozen.conflicts.add(path)
        if stamp != listed:  # No event told of it.
            self.view.tree_of(path).look_again(path.rpartition("/")[0])

    def _in_base(
        self, descent: Descent, path: str, listed: bytes, frozen: Frozen
    ) -> tuple[Version | None, bytes]:
        try:
            if is_link(listed):
                status, target = read_link(descent, path)
                digest = self.contents.add_bytes(target)
                return Version("link", 0o777, digest, len(target)), stamp_of(status)
            if not is_file(listed):
                return _described(listed), listed
            with opened(descent, path) as (status, pieces):
                if not self.visibility.was_judged(path, listed, status):  # It may be hidden.
                    frozen.conflicts.add(path)
                    return _described(listed), stamp_of(status)
                if not may(self.view.tree_of(path).base.user, status, os.R_OK):
                    raise PermissionError(path)
                digest, size = self.contents.add(pieces) if frozen.undoable else _hashed(pieces)
                return Version("file", status.st_mode & 0o777, digest, size), stamp_of(status)
        except OSError as error:
            if error.errno not in GONE:
                raise
            return None, b""

    def _spare_folders(self, paths: Sorted, frozen: Frozen) -> None:
        """A folder stays in the base while it holds something that the sandbox did not remove."""
        for_scratch = set[str]()
        for path, change in sorted(frozen.changes.items(), reverse=True):
            if not change.before or change.before.kind != "folder":
                continue
            if change.after and change.after.kind == "folder":
                continue
            inside = (f"{path}/{name}" for name in self.view.listing(path) if name != ".git")
            left = [each for each in inside if each not in frozen.changes]
            hidden = any(self.visibility.hides(each) or each in frozen.not_removed for each in left)
            # What the sandbox could not have removed, as against what the user has just saved.
            lasting = all(each in for_scratch or self._is_scratch(each) for each in left)
            if left and change.after:
                taken = frozen.over_scratch if lasting else frozen.conflicts
                (paths.over_hidden if hidden else taken).add(path)
            elif left:
                for_scratch.update([path] if lasting else ())
                del frozen.changes[path]
                frozen.matching[path] = self.view.stamp(path)
                frozen.not_removed.update([path] if hidden else ())

    def _find_collisions(self, paths: Sorted, frozen: Frozen) -> None:
        """One in a scratch folder only stays in the sandbox, with all that is below it."""
        found = colliding(self.view, frozen.changes)
        frozen.colliding = found - paths.scratch
        staying = found & paths.scratch
        for path in paths.scratch.intersection(frozen.changes) if staying else ():
            if not staying.isdisjoint((path, *self.view.folders_above(path))):
                del frozen.changes[path], frozen.stamps[path]
                paths.staying[path] = SILENTLY

    def _is_scratch(self, path: str) -> bool:
        return folder_state(self.view.stamp(path)) == SCRATCH

    def _add_parents(self, paths: Sorted, frozen: Frozen) -> None:
        """Adds the folders that are only in the copy and now get something to hold."""
        changes = frozen.changes
        for path in [path for path, change in changes.items() if change.after]:
            for folder in self.view.folders_above(path):
                if folder in changes:
                    after = changes[folder].after
                    frozen.impossible.update(() if after and after.kind == "folder" else [path])
                elif not (base := self.view.stamp(folder)):
                    frozen.stamps[folder] = stamp = self.agreement.in_copy(folder)
                    mode = status_of(stamp).mode & 0o777 | 0o700 if is_folder(stamp) else 0o755
                    changes[folder] = FileChange(folder, None, Version("folder", mode))
                    continue
                elif not is_folder(base) and self.visibility.hides(folder):
                    paths.over_hidden.add(path)
                elif not is_folder(base):
                    frozen.conflicts.add(folder)
                break


def _described(stamp: bytes) -> Version | None:
    if not stamp:
        return None
    status = status_of(stamp)
    if is_folder(stamp):
        return Version("folder", status.mode & 0o777)
    return Version("link" if is_link(stamp) else "file", status.mode & 0o777)


def _is_same(before: Version | None, after: Version | None) -> bool:
    """In the copy, the owner can always read a file and write in a folder."""
    if before is None or after is None:
        return before is after
    assured = 0o700 if before.kind == "folder" else 0o400
    same = before.kind == after.kind and before.digest == after.digest
    return same and before.mode | assured == after.mode | assured


def _is_unwritten(now: bytes, then: bytes) -> bool:
    """Removing a file's other name changes its ctime, and raises no event in its own folder."""
    if not (now and then):
        return now == then
    return status_of(now)._replace(ctime_ns=0) == status_of(then)._replace(ctime_ns=0)


def _hashed(pieces: Iterable[bytes]) -> tuple[str, int]:
    digest, size = hashlib.sha256(), 0
    for piece in pieces:
        digest.update(piece)
        size += len(piece)
    return digest.hexdigest(), size
