"""The settings' path rules, in a form that can be tried on a million paths. No I/O."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from gateway.core.boundary import DEPENDENCY_FOLDERS
from gateway.core.fair_share import checkpoint
from gateway.core.path_pattern import PathPattern, PatternIndex, without_ignorables

_T = TypeVar("_T")
_PATHS_AT_ONCE = 1000


@dataclass(frozen=True, slots=True)
class PathSet:
    """Rules of one kind."""

    patterns: tuple[PathPattern, ...] = ()
    _index: PatternIndex = field(init=False, compare=False, repr=False)
    _roots: list[str] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_index", PatternIndex(self.patterns))
        object.__setattr__(self, "_roots", sorted({each.root for each in self.patterns}))

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def matches(self, path: str) -> bool:
        """As for a call that names the path."""
        return self._index.matches(path, checkpoint)

    def matching(self, paths: Sequence[str]) -> set[str]:
        return self._select(paths, PathPattern.matches)

    def covering(self, paths: Sequence[str], *, folders: bool = False) -> set[str]:
        """Like `matching`, but a wildcard spares third-party code and `*.example` files.

        Otherwise `**/*.pem` would take the certificates away from the project's own tools.
        """
        return self._select(paths, partial(_covers, is_folder=folders))

    def roots_inside(self, folder: str) -> list[str]:
        """The paths below the folder that rules name without a wildcard."""
        return starting_with(f"{folder}/", self._roots)

    def _select(self, paths: Sequence[str], test: Callable[[PathPattern, str], bool]) -> set[str]:
        found = set[str]()
        for run in runs(self._index.screened(paths), _PATHS_AT_ONCE):
            for at, path in self._index.pairs(run, checkpoint):
                if path not in found and test(self.patterns[at], path):
                    found.add(path)
        return found


def containing(paths: Sequence[str], pieces: Iterable[str]) -> list[str]:
    """The paths that hold any of `pieces` in any letter case. The pieces are in lower case."""
    text = without_ignorables("\0".join(paths)).casefold()
    if not (present := [piece for piece in pieces if piece in text]):
        return []
    search = re.compile("|".join(map(re.escape, present))).search
    return [path for path in paths if search(without_ignorables(path).casefold())]


def starting_with(start: str, ordered: list[str]) -> list[str]:
    first = bisect_left(ordered, start)
    return ordered[first : bisect_right(ordered, start, first, key=lambda each: each[: len(start)])]


def ancestors(path: str) -> list[str]:
    names = path.split("/")
    return ["/".join(names[:depth]) for depth in range(2, len(names))]


def runs(items: Sequence[_T], size: int) -> list[Sequence[_T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def either(globs: Iterable[str]) -> str:
    """A regex for globs in which `*` is the only wildcard, and does not match `/`."""
    return "|".join("[^/]*".join(map(re.escape, glob.split("*"))) for glob in globs)


def pieces_of(globs: Iterable[str]) -> tuple[str, ...]:
    """For `containing`: text of which each match of a glob holds some."""
    pieces = {_longest_piece(glob.casefold().split("*")) for glob in globs}
    return tuple(sorted(a for a in pieces if not any(b in a for b in pieces - {a})))


def _longest_piece(pieces: Collection[str]) -> str:
    return max((piece.strip("/") for piece in pieces), key=len)


def _covers(pattern: PathPattern, path: str, is_folder: bool) -> bool:
    # Something inside a folder may be spared, so its files are judged one by one.
    if (is_folder and pattern.spared) or not pattern.matches(path):
        return False
    if not pattern.wildcard:
        return True
    if skipped := _skipped_folder(pattern, path):
        return not pattern.spared and pattern.matches(skipped)
    if is_folder or not path.endswith(".example") or ".example" in pattern.rule:
        return True
    return not pattern.spared and pattern.matches(path.rpartition("/")[0])


def _skipped_folder(pattern: PathPattern, path: str) -> str | None:
    """The first folder on the way to `path` that the pattern's wildcards do not reach into."""
    names = path.split("/")
    for depth in range(pattern.root.rstrip("/").count("/") + 1, len(names) - 1):
        if names[depth] in DEPENDENCY_FOLDERS and f"{names[depth]}/" not in pattern.rule:
            return "/".join(names[: depth + 1])
    return None
