"""Finds new names that are apart in the copy, but that the base would take for one. It blocks."""

import os
from collections.abc import Mapping

from gateway.core.changes import FileChange
from gateway.core.path_pattern import folded
from gateway.host.names import are_one_name
from gateway.sandboxes.sync.base_tree import BaseTree
from gateway.sandboxes.sync.base_view import BaseView


def colliding(view: BaseView, changes: Mapping[str, FileChange]) -> set[str]:
    """The new paths that clash with each other, or with what stays in the base, hidden or not."""
    new: dict[str, list[str]] = {}
    for path, change in changes.items():
        if change.after and not change.before:
            folder, _, name = path.rpartition("/")
            if view.tree_of(path).ignores_case or not name.isascii():
                new.setdefault(folder, []).append(name)
    found = set()
    for folder, names in new.items():
        tree, spellings = view.tree_of(folder), dict[str, str]()
        for name in view.listing(folder):
            if (own := changes.get(f"{folder}/{name}")) is None or own.after:
                spellings[folded(name)] = name
        for name in names:
            other = spellings.setdefault(folded(name), name)
            if other != name and _are_one(tree, name, other):
                found.add(f"{folder}/{name}")
    return found


def _are_one(tree: BaseTree, one: str, other: str) -> bool:
    """A disk that minds case may still ignore Unicode's forms, as APFS always does."""
    return tree.ignores_case or are_one_name(os.fspath(tree.base.host_folder), one, other)
