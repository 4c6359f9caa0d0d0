"""Where symbolic links lead, so that a rule about a path also binds what the path leads to."""

import os
import posixpath
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache

from gateway.core.errors import Unavailable
from gateway.core.text import shorten, visible
from gateway.sandboxes.sync.base_tree import Base
from gateway.sandboxes.sync.base_view import BaseView, read_link
from gateway.sandboxes.trees.stamps import is_link, not_files

_MAX_LINKS_FOLLOWED = 40
# Folders that link to each other give a link any number of names.
_MAX_CHAINED_NAMES = 100_000


def resolve(path: str, base: Base, target_of: Callable[[str], str | None]) -> str | None:
    """The path with every link followed, or None if it leaves the base on the way. No I/O."""
    real, names, followed = base.top, path[len(base.top) :].split("/")[::-1], 0
    while names:
        name = names.pop()
        if name == ".." and real == base.top:
            return None
        step = posixpath.normpath(posixpath.join(real, name))
        if (target := target_of(step)) is None:
            real = step
            continue
        followed += 1
        if target.startswith("/"):
            tops = [
                top for top in (str(base.folder), base.top) if f"{target}/".startswith(f"{top}/")
            ]
            if not tops:
                return None
            real, target = base.top, target[len(tops[0]) :]
        if followed > _MAX_LINKS_FOLLOWED:
            return None
        names += target.split("/")[::-1]
    return real


def stays_inside(link: str, target: str, base: Base) -> bool:
    """Whether a new link's own text keeps it in the base, whatever its steps later become.

    `..` is accepted only at the start. Further on it could follow a link, and climb any distance.
    """
    depth = link[len(base.top) :].count("/") - 1
    if f"{target}/".startswith(f"{base.folder}/"):
        target, depth = target[len(str(base.folder)) :].lstrip("/") or ".", 0
    steps = [step for step in target.split("/") if step not in ("", ".")]
    climbs = steps.count("..")
    return target[:1] not in ("", "/") and climbs <= depth and ".." not in steps[climbs:]


class Links:
    """The bases' links. It blocks."""

    def __init__(self, view: BaseView) -> None:
        self.targets: dict[str, str] = {}
        self._view = view
        # For each real path, every name of the links that lead to it, and of those that pass it.
        self._reaching: dict[str, frozenset[str]] = {}
        self._passing: dict[str, set[str]] = {}

    def update(self, changed: Mapping[str, bytes]) -> set[str]:
        """Returns the real paths that have gained or lost a link."""
        view = self._view
        links = {path for path in not_files(changed) if is_link(changed[path])}
        links |= self.targets.keys() & changed.keys()
        if not links:
            return set()
        with view.descents() as descent_to:
            for link in links:
                self.targets.pop(link, None)
                with suppress(OSError):  # It is no longer a link.
                    self.targets[link] = os.fsdecode(read_link(descent_to(link), link)[1])
        ends = {k: resolve(k, view.tree_of(k).base, self.targets.get) for k in self.targets}
        steps = {k: {s for s in self.steps(k) if not _is_below(f"{k}/", s)} for k in self.targets}
        # A link to a folder above itself would give every file there a second path.
        reals = {k: real for k, real in ends.items() if real and not _is_below(k, real)}
        reaching: dict[str, set[str]] = {}
        self._passing = {}
        for link, name in _names(self.targets, reals):
            if link in reals:
                reaching.setdefault(reals[link], set()).add(name)
            for step in steps[link]:
                self._passing.setdefault(step, set()).add(name)
        before, self._reaching = self._reaching, {k: frozenset(v) for k, v in reaching.items()}
        return {real for real, _ in before.items() ^ self._reaching.items()}

    def steps(self, path: str) -> list[str]:
        """Every path that is looked up on the way to what `path` leads to."""
        steps = []

        def target_of(step: str) -> str | None:
            steps.append(step)
            return self.targets.get(step)

        resolve(path, self._view.tree_of(path).base, target_of)
        return steps

    def aliases(self, path: str) -> tuple[str, ...]:
        """The other paths that lead to `path`, through one link or a chain of them."""
        found: list[str] = []
        above = path if self._reaching else ""
        while above:
            found += (link + path[len(above) :] for link in self._reaching.get(above, ()))
            above = above.rpartition("/")[0]
        return tuple(sorted(found))

    def aliases_of(self, paths: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """For those that have any. Raises Unavailable, since links multiply the paths to judge."""
        found, room = {}, 4 * sum(base.max_files for base in self._view.bases)
        is_reached = cache(lambda folder: bool(self.aliases(folder)))
        for path in paths if self._reaching else ():
            if path not in self._reaching and not is_reached(path.rpartition("/")[0]):
                continue
            found[path] = names = self.aliases(path)
            room -= len(names)
            if room < 0:
                link = visible(shorten(names[0], 200))
                raise Unavailable(
                    "Symbolic links give the workspace's files more names than sandbox.max_files "
                    f"allows, such as {link}. Remove some of the links."
                )
        return found

    def steered_by(self, path: str) -> tuple[str, ...]:
        """The other paths that lead somewhere else once a link at `path` is made or changed."""
        return tuple(sorted({*self.aliases(path), *self._passing.get(path, ())}))


def _names(links: Iterable[str], reals: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each link with its own name, and then with those it has through links to folders above it."""
    reaching: dict[str, list[str]] = {}
    for link, real in reals.items():
        reaching.setdefault(real, []).append(link)
    waiting = deque[tuple[str, str, tuple[str, ...]]]((link, link, (link,)) for link in links)
    room = _MAX_CHAINED_NAMES
    while waiting:
        link, name, chain = waiting.popleft()
        yield link, name
        above = chain[0]
        while room > 0 and (above := above.rpartition("/")[0]):
            for outer in reaching.get(above, ()):
                if outer not in chain:
                    waiting.append((link, outer + name[len(above) :], (outer, *chain)))
                    room -= len(chain)


def _is_below(path: str, folder: str) -> bool:
    return path.startswith(f"{folder}/")
