"""Where symbolic links lead, so that a rule about a path also binds what the path leads to."""

import os
import posixpath
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache

from gateway.core.boundary import dependency_folder_of
from gateway.core.errors import Unavailable
from gateway.core.path_pattern import folded
from gateway.core.text import shorten, visible
from gateway.sandboxes.sync.base_tree import Base
from gateway.sandboxes.sync.base_view import BaseView, read_link
from gateway.sandboxes.trees.stamps import is_link, not_files

_MAX_LINKS_FOLLOWED = 40
# Folders that link to each other give a link any number of names.
_MAX_CHAINED_NAMES = 100_000


def resolve(path: str, view: BaseView, target_of: Callable[[str], str | None]) -> str | None:
    """The path with every link followed, or None if it leaves the base on the way."""
    tree = view.tree_of(path)
    base, spelt = tree.base, folded if tree.ignores_case else str
    real, names, followed = base.top, path[len(base.top) :].split("/")[::-1], 0
    while names:
        name = names.pop()
        if name == ".." and real == base.top:
            return None
        step = posixpath.normpath(posixpath.join(real, name))
        step = view.stored(step) if tree.ignores_case else step
        if (target := target_of(step)) is None:
            real = step
            continue
        followed += 1
        if target.startswith("/"):
            tops = [
                top
                for top in (str(base.host_folder), base.top)
                if spelt(f"{target}/").startswith(spelt(f"{top}/"))
            ]
            if not tops:
                return None
            real, target = base.top, "/".join(target.split("/")[tops[0].count("/") + 1 :])
        if followed > _MAX_LINKS_FOLLOWED:
            return None
        names += target.split("/")[::-1]
    return real


def stays_inside(link: str, target: str, base: Base) -> bool:
    """Whether a new link's own text keeps it in the base, whatever its steps later become.

    `..` is accepted only at the start. Further on it could follow a link, and climb any distance.
    """
    depth = link[len(base.top) :].count("/") - 1
    if f"{target}/".startswith(f"{base.host_folder}/"):
        target, depth = target[len(str(base.host_folder)) :].lstrip("/") or ".", 0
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
        # Where case is ignored: the paths that links pass or reach, by their folded form.
        self._loose: dict[str, set[str]] = {}
        # How many of the names in `_reaching` are of links in dependency folders.
        self._installed: Mapping[str, int] = {}
        # How many more names those links are known to have room for.
        self._spare = 0
        self._room = 4 * sum(base.max_files for base in view.bases)
        self._unfinished = False

    def update(self, changed: Mapping[str, bytes]) -> set[str]:
        """Returns the real paths that have gained or lost a link. Raises Unavailable."""
        view = self._view
        links = {path for path in not_files(changed) if is_link(changed[path])}
        links |= self.targets.keys() & changed.keys()
        if not (links or self._unfinished or self._may_be_met(changed)):
            return set()
        self._unfinished = True
        with view.descents() as descent_to:
            for link in links:
                self.targets.pop(link, None)
                with suppress(OSError):  # It is no longer a link.
                    self.targets[link] = os.fsdecode(read_link(descent_to(link), link)[1])
        steps = {k: {s for s in self.steps(k) if not _is_below(f"{k}/", s)} for k in self.targets}
        reals = self._reals(self.targets, self.targets)
        installed = set(filter(dependency_folder_of, self.targets))
        # Packages link to each other, so chaining these would give names without end.
        names = [(link, link) for link in installed]
        names += _names(self.targets.keys() - installed, reals)
        reaching: dict[str, set[str]] = {}
        self._passing = {}
        for link, name in names:
            if link in reals:
                reaching.setdefault(reals[link], set()).add(name)
            for step in steps[link]:
                self._passing.setdefault(step, set()).add(name)
        self._installed = Counter(reals[link] for link in installed if link in reals)
        self._spare, self._unfinished = 0, False
        loose = (step for step in self._passing if view.tree_of(step).ignores_case)
        self._loose = {}
        for step in loose:
            self._loose.setdefault(folded(step), set()).add(step)
        before, self._reaching = self._reaching, {k: frozenset(v) for k, v in reaching.items()}
        return {real for real, _ in before.items() ^ self._reaching.items()}

    def check_landing(self, added: Collection[str], relinked: Mapping[str, str | None]) -> None:
        """Raises Unavailable if links would give too many names to judge.

        It is checked before they land, since afterwards no call could run to remove them.
        `relinked` has the new target of each changed link, or None if it is no longer one.
        """
        if not relinked:
            more = sum(_reached(path, self._installed) for path in added if self._installed)
            self._spare -= more
            if not more or self._spare >= 0:
                return
        targets = {link: to for link, to in {**self.targets, **relinked}.items() if to}
        if any(not dependency_folder_of(link) for link in relinked):
            ordinary = {link for link in targets if not dependency_folder_of(link)}
            deque(_names(ordinary, self._reals(ordinary, targets)), maxlen=0)
        counts = Counter(self._reals(filter(dependency_folder_of, targets), targets).values())
        names = sum(_reached(path, counts) for path in added if counts)
        names += sum(n * (1 + sum(1 for _ in self._view.below(at))) for at, n in counts.items())
        self._spare = self._room - names
        if self._spare < 0:
            most = visible(shorten(counts.most_common(1)[0][0], 200))
            raise Unavailable(
                "Symbolic links in dependency folders would give the workspace's files more names "
                f"than sandbox.max_files allows. Remove some, such as those that lead to {most}."
            )

    def _may_be_met(self, changed: Iterable[str]) -> bool:
        """Whether a link may now lead to a path that it spells otherwise."""
        return bool(self._loose) and any(self._spelt_otherwise(path) for path in changed)

    def _spelt_otherwise(self, path: str) -> set[str]:
        return self._loose.get(folded(path), set()) - {path}

    def _reals(self, links: Iterable[str], targets: Mapping[str, str]) -> dict[str, str]:
        ends = {k: resolve(k, self._view, targets.get) for k in links}
        # A link to a folder above itself would give every file there a second path.
        return {k: real for k, real in ends.items() if real and not _is_below(k, real)}

    def steps(self, path: str) -> list[str]:
        """Every path that is looked up on the way to what `path` leads to."""
        steps = []

        def target_of(step: str) -> str | None:
            steps.append(step)
            return self.targets.get(step)

        resolve(path, self._view, target_of)
        return steps

    def aliases(self, path: str) -> tuple[str, ...]:
        """The other paths that lead to `path`, through one link or a chain of them."""
        found: list[str] = []
        above = path if self._reaching else ""
        while above:
            for real in (above, *self._spelt_otherwise(above)) if self._loose else (above,):
                found += (link + path[len(above) :] for link in self._reaching.get(real, ()))
            above = above.rpartition("/")[0]
        return tuple(sorted(found))

    def aliases_of(self, paths: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """For those that have any. Raises Unavailable, since links multiply the paths to judge."""
        found, room = {}, self._room
        is_reached = cache(lambda folder: bool(self.aliases(folder)))
        for path in paths if self._reaching else ():
            is_end = path in self._reaching or (self._loose and folded(path) in self._loose)
            if not is_end and not is_reached(path.rpartition("/")[0]):
                continue
            if not (names := self.aliases(path)):
                continue
            found[path] = names
            room -= len(names) - _reached(path, self._installed)
            if room < 0:
                link = visible(shorten(names[0], 200))
                raise Unavailable(
                    "Symbolic links give the workspace's files more names than sandbox.max_files "
                    f"allows, such as {link}. Remove some of the links."
                )
        return found

    def steered_by(self, path: str) -> tuple[str, ...]:
        """The other paths that lead somewhere else once a link at `path` is made or changed."""
        steps = (path, *self._spelt_otherwise(path))
        passing = (link for step in steps for link in self._passing.get(step, ()))
        return tuple(sorted({*self.aliases(path), *passing}))


def _names(links: Collection[str], reals: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each link with its own name, and then with those it has through links to folders above it."""
    reaching: dict[str, list[str]] = {}
    for link in reals.keys() & links:
        reaching.setdefault(reals[link], []).append(link)
    waiting = deque[tuple[str, str, tuple[str, ...]]]((link, link, (link,)) for link in links)
    room = _MAX_CHAINED_NAMES
    while waiting:
        link, name, chain = waiting.popleft()
        yield link, name
        above = chain[0]
        while above := above.rpartition("/")[0]:
            for outer in reaching.get(above, ()):
                if outer not in chain:
                    waiting.append((link, outer + name[len(above) :], (outer, *chain)))
                    room -= len(chain)
        if room < 0:
            raise Unavailable(
                "Symbolic links lead to each other's folders in too many ways to judge, such as "
                f"{visible(shorten(link, 200))}. Remove some of the links."
            )


def _reached(path: str, counts: Mapping[str, int]) -> int:
    """The sum for the path and the folders above it."""
    total = 0
    while path and counts:
        total += counts.get(path, 0)
        path = path.rpartition("/")[0]
    return total


def _is_below(path: str, folder: str) -> bool:
    return path.startswith(f"{folder}/")
