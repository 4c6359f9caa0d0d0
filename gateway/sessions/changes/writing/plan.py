"""Compares a change set with the base, and works out the renames that apply it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from gateway.core.changes import ChangedMeanwhile, FileChange, NotApplied, Version, locate
from gateway.core.path_pattern import folded
from gateway.host.names import are_one_name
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


class Spelling:
    """Tells the paths that a disk which ignores case finds under another spelling than theirs."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._names = cache(lambda folder: frozenset(tree.names(folder)))
        self._wrong = dict.fromkeys(tree.bases, False)

    def is_wrong(self, path: str) -> bool:
        """In its last name, or in that of a folder above it."""
        unknown = []
        while path not in self._wrong:
            unknown.append(path)
            path = parent_of(path)
        wrong = self._wrong[path]
        for each in reversed(unknown):
            if not wrong and self._tree.status(each):
                wrong = name_of(each) not in self._names(parent_of(each))
            self._wrong[each] = wrong
        return wrong


class Survey:
    """The set without its `conflicts` has none. If `strict`, a file that is `after` is one too."""

    def __init__(self, tree: Tree, changes: Sequence[FileChange], *, strict: bool = False) -> None:
        for change in changes:
            check_path(change.path, tree.bases)
        if len({change.path for change in changes}) < len(changes):
            raise NotApplied("The change set lists a path twice.")
        self.plan = Plan()
        self._tree, self._strict = tree, strict
        self._spelling = Spelling(tree)
        self._conflicts: set[str] = set()
        self._removals: list[Step] = []
        # The anchor for what is put in each folder. None if nothing can be.
        self._anchors: dict[str, str | None] = {target: target for target in tree.bases}
        # For each folder that must be emptied, the one at or above it that a file or link replaces.
        self._emptied: dict[str, str] = {}
        # Those of `conflicts` that the disk would take for another path.
        self.collisions: set[str] = set()
        self._paths = [change.path for change in changes]
        self._new: dict[tuple[str, str], str] = {}
        # The old path of each new one that differs only in its spelling.
        self._renamed = self._respelt(changes)
        self._giving_way = set(self._renamed.values())
        # New paths that will be free once the removals are done, whatever a look finds now.
        self._vacated = set(self._renamed)
        for change in parents_first(changes):
            if not self._add(change):
                self._conflicts.add(change.path)
        removed = {step.path for step in self._removals}
        for folder, top in self._emptied.items():
            if any(f"{folder}/{name}" not in removed for name in tree.names(folder)):
                self._conflicts.add(top)
        self._bind_respelt()
        self.plan.steps[:0] = reversed(self._removals)
        self.plan.folders_to_remove.reverse()

    @property
    def conflicts(self) -> list[str]:
        return sorted(self._conflicts)

    def _add(self, change: FileChange) -> bool:
        path, before, after = change.path, change.before, change.after
        if parent_of(path) in self._vacated:
            self._vacated.add(path)
        found = None if path in self._vacated else self._tree.version(path)
        if not before and self._collides(path):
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
        top = self._emptied.get(parent_of(path), path if path in self._giving_way else None)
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

    def _respelt(self, changes: Sequence[FileChange]) -> dict[str, str]:
        """Where case is ignored, `README` renamed to `readme` seems to be there already."""
        deleted = {folded(each.path): each.path for each in changes if each.after is None}
        added = (each.path for each in changes if deleted and each.before is None)
        return {
            new: old
            for new in added
            if (old := deleted.get(folded(new))) and parent_of(old) == parent_of(new)
            if self._tree.status(new) and self._tree.status(old)
            if self._spelling.is_wrong(new) or self._spelling.is_wrong(old)
        }

    def _collides(self, path: str) -> bool:
        """Where case is ignored, a new `LOCKED` would be `locked`, which was never judged."""
        other = self._new.setdefault((parent_of(path), folded(name_of(path))), name_of(path))
        folder = str(self._tree.bases[locate(self._tree.bases, path)[0]])
        if (path not in self._vacated and self._spelling.is_wrong(path)) or (
            other != name_of(path) and are_one_name(folder, other, name_of(path))
        ):
            self.collisions.add(path)
            self._anchors[path] = None
        return path in self.collisions

    def _bind_respelt(self) -> None:
        """Half a rename would lose the file, so either name's conflict is one for both."""
        for pair in self._renamed.items():
            if not self._conflicts.isdisjoint(pair):
                below = tuple(f"{each}/" for each in pair)
                self._conflicts.update(pair, (p for p in self._paths if p.startswith(below)))
