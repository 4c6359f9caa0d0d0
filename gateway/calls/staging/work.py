"""What a session has staged, and the part of it that an apply or a discard takes. No I/O.

Work is tracked by key: a file's path, or the path of the `.git` that a change in git is under.
"""

import hashlib
import posixpath
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from gateway.calls.changes.netting import net_of
from gateway.calls.changes.record import ChangeRecord, Outcome, Progress, StoredSnapshot
from gateway.calls.changes.wording import some_of
from gateway.core.changes import ChangeSet, FileChange, Version, shown
from gateway.core.errors import InvalidInput
from gateway.core.repositories import RepositoryChange
from gateway.core.sessions import WORKSPACE_ROOT
from gateway.core.text import encodable
from gateway.sandboxes.git.places import outermost


@dataclass(frozen=True, slots=True)
class Work:
    # The sets that are still staged in whole or in part, oldest first.
    sets: Sequence[ChangeRecord]
    net: StoredSnapshot

    @classmethod
    def of(cls, sets: Sequence[ChangeRecord]) -> "Work":
        waiting = [_only(each.kept, _keys(each.changes) - each.outcomes.keys()) for each in sets]
        matches = {f.path: f.path in s.checked_out for s in waiting for f in s.changes.files}
        checked_out = tuple(path for path in matches if matches[path])
        return cls(sets, replace(net_of(waiting, "").stored, checked_out=checked_out))

    @property
    def revision(self) -> str:
        return _revision(self.net.changes)

    def revision_without(self, part: StoredSnapshot) -> str:
        return _revision(_only(self.net, _keys(self.net.changes) - _keys(part.changes)).changes)

    @property
    def repositories(self) -> list[str]:
        """The keys of those with more to show than a changed index or log."""
        changed = (
            each for each in self.net.changes.repositories if each.refs or each.fate != "kept"
        )
        return sorted(set(map(_key, changed)))

    def __bool__(self) -> bool:
        return bool(self.net.changes.files or self.repositories)

    def part(self, names: Sequence[str] | None, outcome: Outcome) -> StoredSnapshot:
        """The named files and folders, or all. Raises InvalidInput."""
        if names is None:
            return self.net
        files = {each.path: each for each in self.net.changes.files}
        listed = {*files, *self.repositories}
        chosen = _named(listed, names)
        chosen |= _folders_for(chosen, files, outcome)
        return self.net if chosen >= listed else _only(self.net, chosen)

    def progress(self, part: StoredSnapshot, outcome: Outcome) -> dict[str, Progress]:
        """How far each set has come once `part` has this outcome."""
        taken, staged, found = _keys(part.changes), _keys(self.net.changes), {}
        for record in self.sets:
            keys, before = _keys(record.changes), record.outcomes
            # What later calls took back has nothing to wait for.
            outcomes: dict[str, Outcome] = dict.fromkeys(keys - staged, "discarded")
            outcomes |= {**dict.fromkeys(keys & taken, outcome), **before}
            if outcomes.keys() >= keys:
                found[record.id] = Progress(
                    "applied" if "applied" in outcomes.values() else "discarded"
                )
            elif outcomes != before:
                found[record.id] = Progress("staged", outcomes)
        return found

    def authors(self, part: StoredSnapshot) -> set[str]:
        taken = _keys(part.changes)
        waiting = (
            (each.principal, _keys(each.changes) - each.outcomes.keys()) for each in self.sets
        )
        return {author for author, keys in waiting if not keys.isdisjoint(taken)}

    def is_all(self, part: StoredSnapshot) -> bool:
        return _keys(part.changes) == _keys(self.net.changes)


def _key(change: RepositoryChange) -> str:
    return outermost(change.git_folder)


def _keys(changes: ChangeSet) -> set[str]:
    return {*(each.path for each in changes.files), *map(_key, changes.repositories)}


def _only(stored: StoredSnapshot, keys: Collection[str]) -> StoredSnapshot:
    changes = stored.changes
    files = tuple(each for each in changes.files if each.path in keys)
    repositories = tuple(each for each in changes.repositories if _key(each) in keys)
    return replace(
        stored,
        changes=replace(changes, files=files, repositories=repositories),
        concerns=stored.concerns if files or repositories else (),
    )


def _revision(changes: ChangeSet) -> str:
    files = [(each.path, _facts(each.before), _facts(each.after)) for each in changes.files]
    return hashlib.sha256(ascii((files, changes.repositories)).encode()).hexdigest()[:32]


def _facts(version: Version | None) -> tuple[str, int, str] | None:
    return (version.kind, version.mode, version.digest) if version else None


def _named(keys: Collection[str], names: Sequence[str]) -> set[str]:
    wanted = {posixpath.normpath(posixpath.join(WORKSPACE_ROOT, name)): name for name in names}
    chosen, found = set[str](), set[str]()
    for key in keys:
        spelt = encodable(key)
        if hits := wanted.keys() & {key, *_above(key), spelt, *_above(spelt)}:
            chosen.add(key)
            found |= hits
    if missing := [encodable(name) for path, name in wanted.items() if path not in found]:
        raise InvalidInput("paths", f"nothing is staged at {some_of(missing)}")
    return chosen


def _folders_for(chosen: set[str], files: dict[str, FileChange], outcome: Outcome) -> set[str]:
    """The staged folders that must be there to hold these, or that hold nothing else."""
    holding = {folder for path in chosen for folder in _above(path)}.intersection(files) - chosen
    others = files.keys() - chosen - holding
    shared = {folder for path in others for folder in _above(path)}
    found = set()
    for folder in holding:
        change = files[folder] if outcome == "applied" else files[folder].inverse()
        before, after = (each and each.kind for each in (change.before, change.after))
        if after == "folder" and before not in (None, "folder"):
            raise InvalidInput("paths", f"{some_of([shown(folder)])} must be named as a whole")
        if (before, after) == (None, "folder") or (
            (before, after) == ("folder", None) and folder not in shared
        ):
            found.add(folder)
    return found


def _above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
