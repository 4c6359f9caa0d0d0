"""Git folders that come and go, and the `.git` files that name them.

A folder arrives and leaves by one rename, so after a crash its whereabouts show what was done.
"""

import os
import stat
from collections.abc import Iterator, Sequence

from gateway.core.changes import Bases
from gateway.core.repositories import RepositoryChange
from gateway.sandboxes.git.config import edited
from gateway.sandboxes.git.folders import Spot
from gateway.sandboxes.git.places import Place, named_folder, outermost, place_of, spot_of
from gateway.sessions.changes.git.writer import GitWriter

_LEAVING = ("removed", "set_aside")


class Moves:
    def __init__(
        self, changes: Sequence[RepositoryChange], bases: Bases, writer: GitWriter
    ) -> None:
        self._changes, self._bases, self._writer = changes, bases, writer
        restored = {
            each.git_folder
            for each in changes
            if each.fate == "restored" and not self._aside(each).status()
        }
        self._leaving = [
            each
            for each in changes
            if self._target(each).status()
            and (
                (each.fate == "set_aside" and not self._aside(each).status())
                or (each.fate == "removed" and not _within_any(each.git_folder, restored))
            )
        ]
        self._vacated = {each.git_folder for each in self._leaving}
        # Where each folder that has yet to arrive is now.
        self.arriving: dict[RepositoryChange, Spot] = {}
        for each in changes:
            if each.fate == "restored" and each.git_folder not in restored:
                self.arriving[each] = self._aside(each)
            elif each.fate == "created" and self._is_free(each):
                self.arriving[each] = writer.spare_name(Spot(self._target(each).root))

    def place(self, change: RepositoryChange) -> Place | None:
        """Where the folder is now. None if it has left."""
        if change.fate in _LEAVING and change not in self._leaving:
            return None
        if change.fate in _LEAVING:
            return place_of(self._bases, change.git_folder, change.main)
        own = self.arriving.get(change) or self._displaced(change.git_folder)
        if own is None:
            return place_of(self._bases, change.git_folder, change.main)
        if change.main is None:
            return Place(own, own)
        return Place(own, self._displaced(change.main) or place_of(self._bases, change.main).common)

    def is_obstructed(self, change: RepositoryChange) -> bool:
        if change.fate == "restored":
            return self._is_free(change) != (change in self.arriving)
        if change.fate == "created" and change not in self.arriving:
            place = place_of(self._bases, change.git_folder, change.main)
            wanted = change.new_checkout and str(spot_of(self._bases, change.new_checkout))
            if not self._target(change).is_folder() or place.checkout() != wanted:
                return True
        if change.new_checkout in (None, change.old_checkout):
            return False
        dot_git = f"{change.new_checkout}/.git"
        spot = spot_of(self._bases, dot_git)
        allowed = [change, *(e for e in self._changes if e.old_checkout == change.new_checkout)]
        ours = named_folder(spot) in [str(self._target(each)) for each in allowed]
        return not (ours or dot_git in self._vacated or spot.status() is None)

    def stays_inside(self, change: RepositoryChange) -> list[str]:
        """The worktrees that the user has added to a repository that is to be removed."""
        inside = (self._target(change) / "worktrees").listing()
        return [
            f"worktrees/{name}"
            for name in inside
            if f"{change.git_folder}/worktrees/{name}" not in self._vacated
        ]

    def back_pointers(self, change: RepositoryChange, config: bytes) -> Iterator[tuple[str, bytes]]:
        """The files by which the folder names its working tree. The sandbox's own never land."""
        if change.old_checkout == change.new_checkout or change.fate in _LEAVING:
            return
        checkout = change.new_checkout and spot_of(self._bases, change.new_checkout)
        if change.main is None:
            values = [os.path.relpath(str(checkout), str(self._target(change)))] if checkout else []
            yield "config", edited(config, {"core.worktree": values})
        elif checkout:
            yield "commondir", b"../..\n"
            yield "gitdir", os.fsencode(f"{checkout}/.git\n")

    def draft_git_files(self) -> list[tuple[Spot, Spot]]:
        """It also makes the folder for each new `.git`, so that `make` cannot fail on a link."""
        drafts = []
        for change in self._changes:
            if change in self.arriving:
                self._writer.make_folder(spot_of(self._bases, outermost(change.git_folder)).parent)
            if change.new_checkout and change.new_checkout != change.old_checkout:
                checkout, named = (
                    spot_of(self._bases, change.new_checkout),
                    str(self._target(change)),
                )
                self._writer.make_folder(checkout)
                named = named if change.main else os.path.relpath(named, str(checkout))
                content = os.fsencode(f"gitdir: {named}\n")
                drafts.append(
                    (self._writer.draft(Spot(checkout.root), [content]), checkout / ".git")
                )
        return drafts

    def make(self, git_files: Sequence[tuple[Spot, Spot]]) -> None:
        writer = self._writer
        targets = {change: self._target(change) for change in self._changes}
        for change, target in targets.items():
            if change.old_checkout and change.old_checkout != change.new_checkout:
                git_file = spot_of(self._bases, change.old_checkout) / ".git"
                if named_folder(git_file) == str(target):
                    writer.remove(git_file)
        for change in sorted([*self._leaving, *self.arriving], key=self._turn):
            target = targets[change]
            if change in self.arriving:
                writer.move(self.arriving[change], target)
                if change.aside:
                    self._tidy(self.arriving[change].parent)
                continue
            if change.aside:
                aside = self._aside(change)
                if "/.git/" not in change.aside:
                    writer.move(
                        writer.draft(Spot(aside.root), [b"*\n"]), aside.parent / ".gitignore"
                    )
                writer.move(target, aside)
            else:
                writer.move(target, writer.spare_name(Spot(target.root)))
            if target.name != ".git":
                writer.remove_if_empty(target.parent)
        for draft, git_file in git_files:
            writer.move(draft, git_file)

    def _tidy(self, shelf: Spot) -> None:
        if all(
            stat.S_ISREG(each.st_mode) and name == ".gitignore"
            for name, each in shelf.listing().items()
        ):
            self._writer.remove(shelf / ".gitignore")
            self._writer.remove_if_empty(shelf)

    def _turn(self, change: RepositoryChange) -> tuple[int, int]:
        """A base's own `.git` holds what is set aside, so it comes first and goes last."""
        depth = change.git_folder.count("/")
        if change.git_folder.removesuffix("/.git") in self._bases:
            return (0 if change in self.arriving else 3), 0
        return (2, depth) if change in self.arriving else (1, -depth)

    def _displaced(self, git_folder: str) -> Spot | None:
        for change, spot in self.arriving.items():
            if change.git_folder == git_folder:
                return spot
            if change.aside and git_folder.startswith(f"{change.git_folder}/"):
                return spot / git_folder[len(change.git_folder) + 1 :]
        return None

    def _is_free(self, change: RepositoryChange) -> bool:
        checkout = change.git_folder.removesuffix("/.git")
        unlinked = any(e.old_checkout == checkout != e.new_checkout for e in self._changes)
        if unlinked and not self._target(change).is_folder():
            return True
        return _within_any(change.git_folder, self._vacated) or not self._target(change).status()

    def _target(self, change: RepositoryChange) -> Spot:
        return self._spot(change.git_folder)

    def _aside(self, change: RepositoryChange) -> Spot:
        return self._spot(change.aside or change.git_folder)

    def _spot(self, path: str) -> Spot:
        return place_of(self._bases, path).own if "/.git/" in path else spot_of(self._bases, path)


def _within_any(path: str, folders: set[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)
