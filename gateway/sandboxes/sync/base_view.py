"""All the bases of one session, as last listed. It blocks."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from gateway.core.path_pattern import folded
from gateway.sandboxes.sync.base_tree import Base, BaseTree, BaseTrees
from gateway.sandboxes.trees.descent import Descent
from gateway.sandboxes.trees.scratch_names import in_git_folder
from gateway.sandboxes.trees.stamps import CLOSED, SCRATCH, folder_state


class BaseView:
    def __init__(self, trees: BaseTrees, bases: Sequence[Base]) -> None:
        self.bases = tuple(bases)
        self.tops = tuple(base.top for base in bases)
        self._prefixes = tuple(f"{top}/" for top in self.tops)
        self.excluded = {path for base in bases for path in base.excluded}
        self.mounted = {path for base in bases for path in base.mounted}
        self._subscriptions = [trees.subscribe(base) for base in bases]
        self.trees = [subscription.tree for subscription in self._subscriptions]
        # For each folder, its listing when it was last searched, and its names by folded form.
        self._spellings: dict[str, tuple[Mapping[str, bytes], dict[str, str]]] = {}

    def close(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()

    @property
    def pending(self) -> bool:
        return any(subscription.pending for subscription in self._subscriptions)

    def take_news(self, into: set[str]) -> None:
        """Adds the paths that changed. What one base had is kept even if the next one fails."""
        for subscription in self._subscriptions:
            into |= subscription.take()

    def has_news_of(self, path: str) -> bool:
        """Sessions share listings, so a stamp that was just read may be of an unjudged file."""
        return any(subscription.has_news_of(path) for subscription in self._subscriptions)

    def covers(self, path: str) -> bool:
        """False for a path of a base that the session used to have."""
        return path.startswith(self._prefixes)

    def tree_of(self, path: str) -> BaseTree:
        for tree in self.trees:
            if f"{path}/".startswith(f"{tree.base.top}/"):
                return tree
        raise KeyError(path)

    def stamp(self, path: str) -> bytes:
        """Empty if the base has nothing there."""
        folder, _, name = path.rpartition("/")
        return self.listing(folder).get(name, b"")

    def listing(self, folder: str) -> Mapping[str, bytes]:
        for tree in self.trees:
            if (listing := tree.watch.folders.get(folder)) is not None:
                return listing
        return {}

    def stored(self, path: str) -> str:
        """The path with its last name spelt as the base has it, if the base ignores case."""
        folder, _, name = path.rpartition("/")
        listing = self.listing(folder)
        if name in listing or not listing or not self.tree_of(path).ignores_case:
            return path
        if self._spellings.get(folder, (None,))[0] is not listing:
            self._spellings[folder] = listing, {folded(each): each for each in listing}
        return f"{folder}/{self._spellings[folder][1].get(folded(name), name)}"

    def entries(self) -> Iterator[tuple[str, bytes]]:
        for tree in self.trees:
            yield from tree.watch.entries()

    def everything(self) -> tuple[dict[str, bytes], set[str]]:
        """The stamp of every path outside `.git`, and the paths in it. It is quick."""
        stamps: dict[str, bytes] = {}
        git: set[str] = set()
        for tree in self.trees:
            for folder, listing in tuple(tree.watch.folders.items()):
                paths = [f"{folder}/{name}" for name in listing]
                if in_git_folder(folder):
                    git.update(paths)
                    continue
                stamps.update(zip(paths, listing.values(), strict=True))
                if "/.git" in "".join(paths).lower():
                    git.update(filter(in_git_folder, paths))
        for path in git.intersection(stamps):
            del stamps[path]
        return stamps, git

    def folders(self) -> set[str]:
        return {folder for tree in self.trees for folder in tuple(tree.watch.folders)}

    def below(self, folder: str) -> Iterator[tuple[str, bytes]]:
        return self.tree_of(folder).watch.entries(folder)

    def folders_above(self, path: str) -> Iterator[str]:
        """Nearest first, without the base's own top."""
        while (path := path.rpartition("/")[0]) and path not in self.tops:
            yield path

    def unlisted_at(self, path: str) -> int | None:
        """SCRATCH or CLOSED if it is, or is inside, a folder whose contents are not listed."""
        while path not in self.tops and not (stamp := self.stamp(path)):
            path = path.rpartition("/")[0]
        state = None if path in self.tops else folder_state(stamp)
        return state if state in (SCRATCH, CLOSED) else None

    def follow(self, folders: Collection[str]) -> None:
        for folder in folders:
            self.tree_of(folder).follow([folder])

    @contextmanager
    def descents(self) -> Iterator[Callable[[str], Descent]]:
        """Gives the way to any path's base."""
        with ExitStack() as stack:
            each = {tree: stack.enter_context(tree.watch.descent()) for tree in self.trees}
            yield lambda path: each[self.tree_of(path)]


def read_link(descent: Descent, path: str) -> tuple[os.stat_result, bytes]:
    folder, name = descent.parent(path)
    status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    return status, os.fsencode(os.readlink(name, dir_fd=folder))
