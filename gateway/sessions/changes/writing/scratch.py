"""Writes a kept workspace's scratch folders, where the last writer wins."""

from collections.abc import Sequence
from contextlib import suppress

from gateway.core.changes import STAGING_PREFIX, FileChange, NotApplied, Version
from gateway.sessions.changes.writing import renames
from gateway.sessions.changes.writing.paths import check_path, named, parent_of, parents_first
from gateway.sessions.changes.writing.plan import UNLISTED_FOLDER, is_folder
from gateway.sessions.changes.writing.staging import stage
from gateway.sessions.changes.writing.tree import Tree
from gateway.store.contents import Contents

# One name will do under the base's lock, and the next write replaces what a crash left.
_SLOT = f"{STAGING_PREFIX}scratch"


def write_scratch(tree: Tree, contents: Contents, changes: Sequence[FileChange]) -> None:
    """A change that is refused does not keep the others out. The first refusal is raised."""
    ordered = parents_first(changes)
    deletions = [change for change in reversed(ordered) if change.after is None]
    modes: dict[str, int] = {}
    refusal = None
    try:
        for change in deletions + [change for change in ordered if change.after]:
            try:
                check_path(change.path, tree.bases)
                if change.after is None:
                    _delete(tree, change.path)
                else:
                    _write(tree, contents, change.path, change.after, modes)
            except NotApplied as error:
                refusal = refusal or error
    finally:
        tree.set_modes(modes)
    if refusal:
        raise refusal


def _delete(tree: Tree, path: str) -> None:
    if tree.status(path):
        tree.require_removable(path)
        if tree.is_folder(path):
            tree.remove(f"{path}/{_SLOT}")
        tree.remove(path)


def _write(
    tree: Tree, contents: Contents, path: str, version: Version, modes: dict[str, int]
) -> None:
    if tree.status(path) is None:
        _make_parents(tree, contents, path)
    elif not tree.is_folder(path):
        tree.require_removable(path)
        if is_folder(version):
            tree.remove(path)
    elif not is_folder(version):
        for each in reversed([path, *tree.walk(path)]):
            _delete(tree, each)
    else:
        if tree.version(path) != version:
            tree.require_owned(path)
            modes[path] = version.mode
        return
    _replace(tree, contents, path, version)
    if is_folder(version) and version.mode & 0o700 != 0o700:
        modes[path] = version.mode


def _make_parents(tree: Tree, contents: Contents, path: str) -> None:
    missing, folder = [], parent_of(path)
    while not tree.is_folder(folder):
        if tree.status(folder):
            raise NotApplied(f"{named([path])} cannot be kept: {named([folder])} is not a folder.")
        missing.append(folder)
        folder = parent_of(folder)
    for each in reversed(missing):
        _replace(tree, contents, each, UNLISTED_FOLDER)


def _replace(tree: Tree, contents: Contents, path: str, version: Version) -> None:
    slot = f"{parent_of(path)}/{_SLOT}"
    tree.remove(slot)
    try:
        stage(tree, contents, slot, path, version, flush=False)
        renames.replace(tree.writable(slot), tree.writable(path))
    except BaseException:
        with suppress(OSError):
            tree.remove(slot)
        raise
