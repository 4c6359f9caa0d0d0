"""The base's files that the copy lacks, and how git in the copy is made to overlook them."""

import os
from bisect import bisect_left
from collections.abc import Collection, Iterable

from gateway.sandboxes.git.index import SKIP_WORKTREE, STAGE, STAT_BYTES, Index
from gateway.sandboxes.git.places import Place
from gateway.sandboxes.git.tracking import read_index


class Hidden:
    """A folder among `paths` stands for all that is in it."""

    def __init__(self, paths: Collection[str] = ()) -> None:
        self._paths = frozenset(paths)
        self._sorted = sorted(paths)

    def covers(self, path: str) -> bool:
        while path and path not in self._paths:
            path = path.rpartition("/")[0]
        return bool(path)

    def has_all_of(self, worktree: str, place: Place) -> bool:
        if not self.below(worktree):
            return False
        index = read_index(place, place.id_size)[1]
        return 0 < index.size == len(self.tracked(worktree, index))

    def tracked(self, worktree: str, index: Index) -> tuple[bytes, ...]:
        """The names in the index that are hidden."""
        names: set[bytes] = set()
        for path in self.below(worktree):
            name = os.fsencode(path[len(worktree) + 1 :])
            names.update(map(index.name, index.numbers(name) or index.below(name)))
        return tuple(sorted(names))

    def below(self, folder: str) -> list[str]:
        paths = self._sorted
        return paths[bisect_left(paths, f"{folder}/") : bisect_left(paths, f"{folder}0")]


def overlooking(index: Index, names: Iterable[bytes]) -> Index:
    """As in a sparse checkout, git then takes these missing files for unchanged."""
    marked = {
        number: entry._replace(flags=entry.flags | SKIP_WORKTREE).encoded(
            index.raw(number)[:STAT_BYTES]
        )
        for name in names
        for number in index.numbers(name)
        if not (entry := index.entry(number)).flags & (STAGE | SKIP_WORKTREE)
    }
    return index.replacing(marked) if marked else index
