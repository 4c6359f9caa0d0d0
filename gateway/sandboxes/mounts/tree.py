"""Scans one mounted host folder, using the paths that the sandbox sees. It blocks."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.sandboxes.mounts.inotify import WRITTEN
from gateway.sandboxes.mounts.rules import InForce, MountRule, RuleIndex, ancestors, within

Kind = Literal["file", "folder", "link"]
_MAX_LINK_HOPS = 8


@dataclass(frozen=True, slots=True)
class Hit:
    """A path that mount rules match, or a symlink on the way to one."""

    kind: Kind
    mount_rules: tuple[MountRule, ...]
    # A folder that cannot be listed could hold anything, so all of it is masked.
    unlistable: bool = False


class Tree:
    def __init__(
        self, source: str, target: str, mount_rules: Sequence[MountRule], watch: Callable[..., None]
    ) -> None:
        self.source = source
        self.target = target
        self.mount_rules = mount_rules
        self.index = RuleIndex(mount_rules)
        self._watch = watch

    def host(self, path: str) -> str:
        return self.source + path[len(self.target) :]

    def watch(self, path: str) -> None:
        self._watch(self.host(path), path)

    def watch_writes(self, path: str) -> None:
        self._watch(self.host(path), path, WRITTEN)

    def status(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(self.host(path))
        except OSError:
            return None

    def kind(self, path: str) -> Kind | None:
        status = self.status(path)
        if status is None:
            return None
        if stat.S_ISLNK(status.st_mode):
            return "link"
        return "folder" if stat.S_ISDIR(status.st_mode) else "file"

    def resolve(self, path: str) -> str | None:
        """Where the path leads for a sandbox, if that is in this tree."""
        for _ in range(_MAX_LINK_HOPS):
            real = os.path.realpath(self.host(path))
            if within(real, self.source):
                return self.target + real[len(self.source) :]
            if not within(real, self.target):
                return None
            path = real  # An absolute link that was written for the sandbox.
        return None

    def scan(self, path: str) -> dict[str, Hit]:
        """The hits at and below `path`. Each folder is watched before it is listed."""
        in_force: InForce | None = InForce() if self.mount_rules else None
        for folder in reversed(list(ancestors(path, self.target))):
            if self.kind(folder) != "folder" or not self._listable(folder):
                path = folder
                break
            in_force = in_force and self.index.enter(folder, in_force)[1]
        hits: dict[str, Hit] = {}
        kind = self.kind(path)
        stack = [(path, kind, in_force)] if kind and in_force else []
        while stack:
            path, kind, in_force = stack.pop()
            if kind == "folder":
                stack.extend(self._visit(path, in_force, hits))
            elif matching := self.index.concerning(path, in_force, is_link=kind == "link"):
                hits[path] = Hit(kind, matching)
        return hits

    def _visit(
        self, folder: str, in_force: InForce, hits: dict[str, Hit]
    ) -> list[tuple[str, Kind, InForce]]:
        matching, inside = self.index.enter(folder, in_force)
        if matching:
            hits[folder] = Hit("folder", tuple(matching))
        if not inside:
            return []
        self.watch(folder)
        try:
            if self._listable(folder):
                return [
                    (path, kind, inside)
                    for path, kind in self._entries(folder)
                    if kind == "folder" or self.index.may_matter(path)
                ]
        except OSError:
            pass
        if self.kind(folder) == "folder" or len(os.fsencode(self.host(folder))) >= 4096:
            mount_rules = (*matching, *self.index.inside(folder, inside))
            hits[folder] = Hit("folder", mount_rules, unlistable=True)
        return []

    def unlistable_above(self, path: str) -> str | None:
        """A parent folder that the gateway cannot list. Its owner could make it listable again."""
        for folder in reversed(list(ancestors(path, self.target))):
            if self.kind(folder) != "folder":
                break
            if not self._listable(folder):
                return folder
        return None

    def _listable(self, folder: str) -> bool:
        return os.access(self.host(folder), os.R_OK | os.X_OK)

    def _entries(self, folder: str) -> Iterator[tuple[str, Kind]]:
        with os.scandir(self.host(folder)) as entries:
            for entry in entries:
                path = f"{folder}/{entry.name}"
                if entry.is_symlink():
                    yield path, "link"
                else:
                    yield path, "folder" if entry.is_dir(follow_symlinks=False) else "file"

    def linked_files(self, top: str, closed: set[str]) -> Iterator[tuple[str, os.stat_result]]:
        """Yields the hard-linked files at or below `top`. Adds unlistable folders to `closed`."""
        kind = self.kind(top)
        stack = [(top, kind)] if kind else []
        while stack:
            path, kind = stack.pop()
            if kind == "folder" and not self._listable(path):
                closed.add(path)
            elif kind == "folder":
                try:
                    stack.extend(self._entries(path))
                except OSError:
                    continue
            elif kind == "file" and (status := self.status(path)) and status.st_nlink > 1:
                yield path, status
