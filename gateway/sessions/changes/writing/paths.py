"""The paths of a change set, which a sandbox chose."""

import os
from collections.abc import Iterable, Sequence

from gateway.core.changes import STAGING_PREFIX, Bases, FileChange, NotApplied, locate, shown
from gateway.core.path_pattern import folded
from gateway.core.text import shorten, visible

# FAT and Windows shares also know `.git` by its short name, and with dots or spaces after it.
_GIT_NAMES = (".git", "git~1")


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def named(paths: Sequence[str]) -> str:
    """For a message."""
    first = ", ".join(shorten(visible(shown(path)), 200) for path in paths[:5])
    return f"{first} and {len(paths) - 5} more" if len(paths) > 5 else first


def check_path(path: str, bases: Bases) -> None:
    _, rest = locate(bases, path)
    try:
        # Two spellings of the same bytes would let one path be judged and another written.
        sound = "\0" not in rest and os.fsdecode(os.fsencode(rest)) == rest
    except UnicodeError:
        sound = False
    if (
        not sound
        or path in bases
        or any(
            part in ("", ".", "..")
            or part.rstrip(". ") in _GIT_NAMES
            or part.startswith(STAGING_PREFIX)
            for part in folded(rest).split("/")
        )
    ):
        raise NotApplied(f"No change may be made at the path {named([path])}.")


def parents_first(changes: Iterable[FileChange]) -> list[FileChange]:
    return sorted(changes, key=lambda change: change.path)
