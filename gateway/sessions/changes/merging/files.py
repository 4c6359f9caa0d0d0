"""Turns staged changes to files into changes to the base as it is now. It blocks."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from gateway.core.changes import FileChange, Version
from gateway.sessions.changes.merging.lines import merge_lines
from gateway.sessions.changes.writing.plan import Spelling, Survey, is_folder, same
from gateway.sessions.changes.writing.tree import Tree
from gateway.store.contents import Contents, pieces_of

_MAX_MERGED_BYTES = 16 << 20


class _Conflict(Exception):
    pass


@dataclass(slots=True)
class MergedFiles:
    changes: list[FileChange] = field(default_factory=list)
    # The paths that take something from both sides.
    merged: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    # Those of them that the disk would take for another path.
    collisions: set[str] = field(default_factory=set)


def merge_files(
    staged: Sequence[FileChange], tree: Tree, contents: Contents, hidden: Collection[str] = ()
) -> MergedFiles:
    result, spelling = MergedFiles(), Spelling(tree)
    for change in staged:
        ours = None if spelling.is_wrong(change.path) else tree.version(change.path)
        try:
            after = _outcome(change, ours, tree, contents, hidden=change.path in hidden)
        except _Conflict:
            result.conflicts.append(change.path)
            continue
        if after != ours:
            # It gets the time of landing, so that build tools notice it.
            result.changes.append(
                FileChange(change.path, ours, after and replace(after, mtime_ns=0))
            )
            result.merged += [change.path] if after != change.after else []
    # Such as a new file in a folder that has become a file.
    survey = Survey(tree, result.changes)
    result.conflicts = sorted({*result.conflicts, *survey.conflicts})
    result.collisions = survey.collisions
    return result


def _outcome(
    change: FileChange, ours: Version | None, tree: Tree, contents: Contents, *, hidden: bool
) -> Version | None:
    ancestor, theirs = change.before, change.after
    if ours and theirs and is_folder(ours) and is_folder(theirs):
        if not (ancestor and is_folder(ancestor)):
            return ours
        return replace(ours, mode=_changed_mode(ancestor, ours, theirs))
    # Whether it merges would tell the session if it has guessed what the file holds.
    if hidden and ours and not same(ours, ancestor):
        raise _Conflict
    if same(ours, theirs):
        return ours
    if same(ours, ancestor):
        return theirs
    if not (ancestor and ours and theirs):
        raise _Conflict
    if any(each.kind != "file" or not each.digest for each in (ancestor, ours, theirs)):
        raise _Conflict
    mode = _changed_mode(ancestor, ours, theirs)
    if theirs.digest in (ancestor.digest, ours.digest):
        return replace(ours, mode=mode)
    if ours.digest == ancestor.digest:
        return replace(theirs, mode=mode)
    if max(ancestor.size, ours.size, theirs.size) > _MAX_MERGED_BYTES:
        raise _Conflict
    # If it is saved again meanwhile, its digest is no longer that of `ours`, and nothing lands.
    texts = _stored(ancestor, contents), _current(change.path, tree), _stored(theirs, contents)
    if any(b"\0" in text for text in texts) or (text := merge_lines(*texts)) is None:
        raise _Conflict
    return Version("file", mode, contents.add_bytes(text), len(text))


def _changed_mode(ancestor: Version, ours: Version, theirs: Version) -> int:
    if len(changed := {ours.mode, theirs.mode} - {ancestor.mode}) > 1:
        raise _Conflict
    return changed.pop() if changed else ancestor.mode


def _stored(version: Version, contents: Contents) -> bytes:
    try:
        return contents.read(version.digest)
    except FileNotFoundError:  # What a set that was too large to undo replaced is not kept.
        raise _Conflict from None


def _current(path: str, tree: Tree) -> bytes:
    fd = tree.open_file(path)
    try:
        return b"".join(pieces_of(fd))
    finally:
        os.close(fd)
