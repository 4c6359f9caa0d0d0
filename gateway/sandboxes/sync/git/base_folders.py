"""Finds the git folders of a base that enter its copy. It blocks."""

import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gateway.core.changes import Bases
from gateway.sandboxes.git.config import require_supported
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.folders import Spot
from gateway.sandboxes.git.names import FOLDERS, is_shared, kind_of
from gateway.sandboxes.git.objects import with_alternates
from gateway.sandboxes.git.places import Place, in_sandbox, named_folder, place_of, spot_of
from gateway.sandboxes.sync.base_tree import BaseTree, may
from gateway.sandboxes.sync.git.denials import Denials
from gateway.sandboxes.sync.git.hidden import Hidden
from gateway.sandboxes.trees.scratch_names import in_git_folder

_MAX_MODULE_DEPTH = 32


@dataclass(frozen=True, slots=True)
class BaseFolder:
    # Where the copy has it.
    path: str
    place: Place
    tree: BaseTree
    denials: Denials
    # As in the ledger's `Folder`.
    main: str = ""
    checkout: str = ""
    # For a linked worktree: where it says that it is, even if that was deleted.
    registered: str = ""

    @property
    def worktree(self) -> str:
        return worktree_of(self.path, self.checkout)

    def files(self) -> dict[str, os.stat_result]:
        """Those that enter the copy, apart from objects."""
        found: dict[str, os.stat_result] = {}
        for folder in {self.place.own, self.place.common}:
            for top, status in folder.listing().items():
                if not stat.S_ISDIR(status.st_mode):
                    listed = [(top, status)]
                elif top in FOLDERS:
                    listed = [(f"{top}/{name}", each) for name, each in (folder / top).files()]
                else:
                    continue
                found |= {name: each for name, each in listed if self._enters(folder, name, each)}
        spare = self.denied(name for name in found if kind_of(name) in ("inward", "reflog"))
        return {name: status for name, status in found.items() if name not in spare}

    def denied(self, names: Iterable[str]) -> set[str]:
        paths = self.denials.among([f"{self.path}/{name}" for name in names])
        return {path[len(self.path) + 1 :] for path in paths}

    def _enters(self, folder: Spot, name: str, status: os.stat_result) -> bool:
        kind, place = kind_of(name), self.place
        if kind in (None, "made") or (self.main and is_shared(name)):
            return False
        if place.own != place.common and (folder == place.common) != is_shared(name):
            return False
        if not stat.S_ISREG(status.st_mode):
            return stat.S_ISLNK(status.st_mode) and name.startswith("hooks")
        if not may(self.tree.base.user, status, os.R_OK) and kind != "inward":
            raise Malformed("the sandbox's user may not read its files")
        return may(self.tree.base.user, status, os.R_OK)


def worktree_of(git_folder: str, checkout: str) -> str:
    return checkout or git_folder.removesuffix("/.git")


def reason_for(error: Malformed | PermissionError) -> str:
    return "its files cannot be read" if isinstance(error, PermissionError) else str(error)


def dot_gits(tree: BaseTree) -> list[str]:
    folders = tuple(tree.watch.folders.items())
    return [
        f"{path}/.git" for path, names in folders if ".git" in names and not in_git_folder(path)
    ]


class Finder:
    def __init__(self, bases: Bases, tree: BaseTree, hidden: Hidden, denials: Denials) -> None:
        self._denials = denials
        self._bases, self._tree, self._hidden = bases, tree, hidden
        # Why each git folder that was left out cannot enter.
        self.unusable: dict[str, str] = {}

    def under(self, dot_git: str) -> list[BaseFolder]:
        """A repository first, then its linked worktrees and submodules."""
        spot = spot_of(self._bases, dot_git)
        try:
            if self._hidden.covers(dot_git) or (status := spot.status()) is None:
                return []
            named = named_folder(spot)
            if named and (inside := in_sandbox(self._bases, named)):
                if in_git_folder(inside):
                    return []
                raise Malformed("its .git file names a folder that is not inside a .git")
            if not (named or stat.S_ISDIR(status.st_mode)):
                raise Malformed("its .git is neither a folder nor a file that names one")
            if named and not self._is_bound:
                raise Malformed("its .git file names a folder outside the workspace")
            folder = BaseFolder(dot_git, place_of(self._bases, dot_git), self._tree, self._denials)
        except (Malformed, PermissionError) as error:
            self.unusable[dot_git] = reason_for(error)
            return []
        return list(self._family(folder, 0))

    @property
    def _is_bound(self) -> bool:
        return self._tree.base.scratch_names is not None

    def _family(self, folder: BaseFolder, depth: int) -> Iterator[BaseFolder]:
        try:
            self._require_usable(folder)
            if self._is_hidden(folder):
                return
            inner = [*self._modules(folder, "modules", depth), *self._worktrees(folder)]
        except (Malformed, PermissionError) as error:
            self.unusable[folder.path] = reason_for(error)
            return
        yield folder
        for each in inner:
            yield from self._family(each, depth + 1)

    def _require_usable(self, folder: BaseFolder) -> None:
        place = folder.place
        if self._denials.among([folder.path, f"{folder.path}/objects"], folders=True):
            raise Malformed("a rule denies reading its git folder")
        for spot in (place.own, place.common):
            status = spot.status()
            if status is None or not may(self._tree.base.user, status, os.R_OK | os.X_OK):
                raise Malformed("the sandbox's user may not read its files")
        require_supported(place.config)
        if place.own == place.common and (place / "commondir").status():
            raise Malformed("its git folder has a commondir file, but is no linked worktree's")
        if place.ref("HEAD") is None or not (place / "objects").is_folder():
            raise Malformed("its git folder has no HEAD file or no objects folder")
        if not self._is_bound and (place / "objects/info/alternates").status():
            raise Malformed("it borrows objects from another repository")
        with_alternates(place / "objects")

    def _is_hidden(self, folder: BaseFolder) -> bool:
        """Its objects would show what the rules hide."""
        where = folder.registered or folder.worktree
        if where in self._bases:
            return False
        return self._hidden.covers(where) or self._hidden.has_all_of(where, folder.place)

    def _modules(self, folder: BaseFolder, name: str, depth: int) -> Iterator[BaseFolder]:
        listing = (folder.place.own / name).listing() if depth < _MAX_MODULE_DEPTH else {}
        if "HEAD" in listing and name != "modules":
            place = Place(folder.place.own / name, folder.place.own / name)
            try:
                checkout = self._checkout(place)[1]
            except Malformed:
                checkout = ""
            yield BaseFolder(
                f"{folder.path}/{name}", place, self._tree, self._denials, checkout=checkout
            )
            return
        for inside, status in sorted(listing.items()):
            if stat.S_ISDIR(status.st_mode):
                yield from self._modules(folder, f"{name}/{inside}", depth + 1)

    def _worktrees(self, folder: BaseFolder) -> Iterator[BaseFolder]:
        """Only those in a base. The copy knows nothing of the others, so it cannot prune them."""
        linked = folder.place / "worktrees"
        for name in () if folder.main else sorted(linked.listing()):
            place = Place(linked / name, folder.place.common)
            registered, checkout = self._checkout(place)
            is_gone = registered and not spot_of(self._bases, f"{registered}/.git").status()
            if place.own != folder.place.own and (checkout or is_gone):
                path = f"{folder.path}/worktrees/{name}"
                yield BaseFolder(
                    path, place, self._tree, self._denials, folder.path, checkout, registered
                )

    def _checkout(self, place: Place) -> tuple[str, str]:
        """The working tree that it names, and the same again if that one names it back."""
        named = in_sandbox(self._bases, place.checkout())
        if named is None or in_git_folder(named):
            return "", ""
        git_file = f"{named}/.git"
        names_it = named_folder(spot_of(self._bases, git_file)) == str(place.own)
        elsewhere = not git_file.startswith(f"{self._tree.base.top}/")
        return named, named if names_it and (elsewhere or self._tree.watch.stamp(git_file)) else ""
