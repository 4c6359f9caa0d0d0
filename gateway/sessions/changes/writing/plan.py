"""Compares a change set with the base, and works out the renames that apply it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from gateway.core.changes import ChangedMeanwhile, FileChange, NotApplied, Version
from gateway.core.path_pattern import folded
from gateway.sessions.changes.writing.paths import (
    check_path,
    name_of,
    named,
    parent_of,
    parents_first,
)
from gateway.sessions.changes.writing.tree import Tree

UNLISTED_FOLDER = Version("folder", 0o755)


@dataclass(slots=True)
class Step:
    """One rename. A folder is moved only while it is empty."""

    path: str
    before: Version | None
    after: Version | None
    # Where its temporary file is: the nearest folder that no step moves.
    anchor: str


@dataclass(slots=True)
class Plan:
    steps: list[Step] = field(default_factory=list)
    # These two wait until the set has landed, so they never have to be rolled back.
    folders_to_remove: list[str] = field(default_factory=list)
    folder_modes: dict[str, int] = field(default_factory=dict)


def changed_meanwhile(paths: Sequence[str]) -> ChangedMeanwhile:
    return ChangedMeanwhile(
        f"{named(paths)} changed outside the sandbox meanwhile, so nothing was applied.",
        tuple(paths),
    )


def same_content(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.kind == other.kind and (one.kind == "folder" or one.digest == other.digest != "")


def same(found: Version | None, expected: Version | None) -> bool:
    """A file's mode counts, since a `chmod` is the user's work too."""
    if found and expected and found.kind == "file" and found.mode != expected.mode & 0o777:
        return False
    return same_content(found, expected)


def is_folder(version: Version | None) -> bool:
    return version is not None and version.kind == "folder"


class Survey:
    """The set without its `conflicts` has none. If `strict`, a file that is `after` is one too."""

    def __init__(self, tree: Tree, changes: Sequence[FileChange], *, strict: bool = False) -> None:
        for change in changes:
            check_path(change.path, tree.bases)
        if len({change.path for change in changes}) < len(changes):
            raise NotApplied("The change set lists a path twice.")
        self.plan = Plan()
        self._tree, self._strict = tree, strict
        self._names = cache(lambda folder: frozenset(tree.names(folder)))
        self._conflicts: set[str] = set()
        self._removals: list[Step] = []
        # The anchor for what is put in each folder. None if nothing can be.
        self._anchors: dict[str, str | None] = {target: target for target in tree.bases}
        # For each folder that must be emptied, the one at or above it that a file or link replaces.
        self._emptied: dict[str, str] = {}
        self._deleted = {folded(each.path): each.path for each in changes if each.after is None}
        for change in parents_first(changes):
            if not self._add(change):
                self._conflicts.add(change.path)
        removed = {step.path for step in self._removals}
        for folder, top in self._emptied.items():
            if any(f"{folder}/{name}" not in removed for name in tree.names(folder)):
                self._conflicts.add(top)
        self.plan.steps[:0] = reversed(self._removals)
        self.plan.folders_to_remove.reverse()

    @property
    def conflicts(self) -> list[str]:
        return sorted(self._conflicts)

    def _add(self, change: FileChange) -> bool:
        path, before, after = change.path, change.before, change.after
        found = None if self._only_respelt(change) else self._tree.version(path)
        if found and not before and self._is_another_spelling(path):
            self._anchors[path] = None
            return False
        if is_folder(found) and is_folder(after):
            return self._keep_folder(change, found)
        if same(found, after):
            folder_is_gone = after is None and is_folder(before)
            return not self._strict or folder_is_gone or same(found, before)
        if not same(found, before):
            return False
        if after is None:
            self._remove(path, found)
            return True
        anchor = self._anchor(parent_of(path))
        if anchor is None:
            return False
        self._put(Step(path, found, after, anchor))
        return True

    def _keep_folder(self, change: FileChange, found: Version | None) -> bool:
        before, after = change.before, change.after
        if found and before and after and is_folder(before):
            old, new = before.mode & 0o777, after.mode & 0o777
            if new not in (old, found.mode):
                if found.mode != old:
                    return False
                self.plan.folder_modes[change.path] = new
        return True

    def _remove(self, path: str, found: Version | None) -> None:
        top = self._emptied.get(parent_of(path))
        if is_folder(found):
            if top is None:
                self.plan.folders_to_remove.append(path)
                return
            self._emptied[path] = top
        self._removals.append(Step(path, found, None, parent_of(top or path)))

    def _put(self, step: Step) -> None:
        self.plan.steps.append(step)
        self._anchors[step.path] = step.anchor if is_folder(step.after) else None
        if is_folder(step.before):
            self._emptied[step.path] = step.path
        if step.after and is_folder(step.after) and step.after.mode & 0o700 != 0o700:
            self.plan.folder_modes[step.path] = step.after.mode & 0o777

    def _anchor(self, folder: str) -> str | None:
        """Also plans the missing folders down to this one."""
        unknown = []
        while folder not in self._anchors:
            unknown.append(folder)
            folder = parent_of(folder)
        anchor = self._anchors[folder]
        for each in reversed(unknown):
            if anchor is not None:
                if self._tree.status(each) is None:
                    self._put(Step(each, None, UNLISTED_FOLDER, anchor))
                else:
                    anchor = each if self._tree.is_folder(each) else None
            self._anchors[each] = anchor
        return anchor

    def _is_another_spelling(self, path: str) -> bool:
        """Where case is ignored, a new `LOCKED` would be `locked`, which was never judged."""
        return folded(path) not in self._deleted and name_of(path) not in self._names(
            parent_of(path)
        )

    def _only_respelt(self, change: FileChange) -> bool:
        """Where case is ignored, `README` renamed to `readme` seems to be there already."""
        old = self._deleted.get(folded(change.path))
        if old is None or change.before or is_folder(change.after):
            return False
        one, other = self._tree.status(old), self._tree.status(change.path)
        return one is not None and other is not None and os.path.samestat(one, other)
