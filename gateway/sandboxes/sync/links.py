"""Where symbolic links lead, so that a rule about a path also binds what the path leads to."""

import os
import posixpath
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from gateway.sandboxes.sync.base_tree import Base
from gateway.sandboxes.sync.base_view import BaseView, read_link
from gateway.sandboxes.trees.stamps import is_link

_MAX_LINKS_FOLLOWED = 40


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
        # For each real path, the links that lead to it.
        self._reaching: dict[str, frozenset[str]] = {}

    def update(self, changed: Iterable[str]) -> set[str]:
        """Returns the real paths that have gained or lost a link."""
        view = self._view
        links = [path for path in changed if path in self.targets or is_link(view.stamp(path))]
        if not links:
            return set()
        with view.descents() as descent_to:
            for link in links:
                self.targets.pop(link, None)
                with suppress(OSError):  # It is no longer a link.
                    self.targets[link] = os.fsdecode(read_link(descent_to(link), link)[1])
        reaching: dict[str, set[str]] = {}
        for link in self.targets:
            real = resolve(link, view.tree_of(link).base, self.targets.get)
            # A link to a folder above itself would give every file there a second path.
            if real and not link.startswith(f"{real}/"):
                reaching.setdefault(real, set()).add(link)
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

    def passing_through(self, changed: Collection[str]) -> dict[str, tuple[str, ...]]:
        """For each link among `changed`, the others that it would send somewhere else."""
        links = {path for path in changed if path in self.targets}
        found: dict[str, list[str]] = {}
        for other in sorted(self.targets) if links else ():
            for link in links.intersection(self.steps(other)) - {other}:
                found.setdefault(link, []).append(other)
        return {link: tuple(others) for link, others in found.items()}

    def aliases(self, path: str) -> tuple[str, ...]:
        """The other paths that lead to `path`, through one link or a chain of them."""
        found: list[str] = []
        above = path if self._reaching else ""
        while above:
            found += (link + path[len(above) :] for link in self._reaching.get(above, ()))
            above = above.rpartition("/")[0]
        return tuple(sorted(found))
