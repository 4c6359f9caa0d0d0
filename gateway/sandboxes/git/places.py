"""Finds on this machine the git folder that the sandbox knows by a path. It blocks."""

import os
import re
from dataclasses import dataclass
from functools import cached_property

from gateway.core.changes import Bases, locate
from gateway.sandboxes.git.config import Config, id_size_of, is_true, last, parse_config
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.folders import Spot
from gateway.sandboxes.git.names import is_shared
from gateway.sandboxes.git.refs import parse_packed, parse_ref, target_of


@dataclass(frozen=True)
class Place:
    """A git folder. It remembers some of what it reads, so it serves one task."""

    own: Spot
    # The same, unless it is a linked worktree's.
    common: Spot

    def __truediv__(self, name: str) -> Spot:
        return (self.common if is_shared(name) else self.own) / name

    @cached_property
    def config(self) -> Config:
        return parse_config((self / "config").read() or b"")

    @cached_property
    def id_size(self) -> int:
        return id_size_of(self.config)

    @cached_property
    def packed(self) -> dict[str, str]:
        return parse_packed((self / "packed-refs").read() or b"")

    def ref(self, name: str) -> str | None:
        loose = (self / name).read()
        return self.packed.get(name) if loose is None else parse_ref(loose, self.id_size)

    def checkout(self) -> str | None:
        """The working tree that a submodule's or a linked worktree's folder says is its own."""
        if self.own != self.common:
            named = os.path.dirname(_text(self.own / "gitdir"))
        else:
            apart = parse_config((self.own / "config.worktree").read() or b"")
            named = last(apart, "core.worktree") or last(self.config, "core.worktree")
        return os.path.realpath(os.path.join(str(self.own), named)) if named else None

    def branches_in_use_outside(self, bases: Bases) -> set[str]:
        """Those that are checked out or being rebased in a worktree that no sandbox sees."""
        linked = self.common / "worktrees"
        others = [Place(linked / name, self.common) for name in linked.listing()]
        folders = [each.own for each in others if not in_sandbox(bases, each.checkout())]
        if not (in_sandbox(bases, str(self.common)) or is_true(self.config, "core.bare")):
            folders.append(self.common)
        return {
            target_of(text) or text
            for folder in folders
            for name in ("HEAD", "rebase-merge/head-name", "rebase-apply/head-name")
            if folder != self.own and (text := _text(folder / name))
        }


def spot_of(bases: Bases, path: str) -> Spot:
    top, rest = (path, "") if path in bases else locate(bases, path)
    root = Spot(os.path.realpath(bases[top]))
    return root / rest if rest else root


def in_sandbox(bases: Bases, location: str | None) -> str | None:
    """The sandbox's path for a path of this machine, if that is in a base."""
    for top, folder in bases.items():
        root = os.path.realpath(folder)
        if location and f"{location}/".startswith(f"{root}/"):
            return top + location[len(root) :]
    return None


def outermost(git_folder: str) -> str:
    """The `.git` that it is, or is in."""
    return git_folder[: f"{git_folder}/".index("/.git/") + len("/.git")]


def place_of(bases: Bases, git_folder: str, main: str | None = None) -> Place:
    """It need not exist. `main` is as in `RepositoryChange`."""
    dot_git = outermost(git_folder)
    spot = spot_of(bases, dot_git)
    named = named_folder(spot)
    place = Place(spot, spot)
    if named and not in_sandbox(bases, named):
        place = _outside(spot, named)
    if git_folder == dot_git:
        return place
    own = place / git_folder[len(dot_git) + 1 :]
    return Place(own, place_of(bases, main).common if main else own)


def place_at(dot_git: Spot) -> Place:
    """Where a `.git` leads, with no check that it may. It is only for looking up names."""
    named = named_folder(dot_git)
    own = Spot(named) if named else dot_git
    shared = _text(own / "commondir")
    return Place(own, Spot(os.path.realpath(os.path.join(str(own), shared))) if shared else own)


def named_in(git_file: bytes) -> str | None:
    named = re.fullmatch(rb"gitdir: ([^\0\r\n]{1,4096}+)\s*", git_file)
    return os.fsdecode(named[1]) if named else None


def named_folder(dot_git: Spot) -> str | None:
    """If it is a file, as in a submodule or a linked worktree: the real path that it names."""
    named = named_in(dot_git.read() or b"")
    return named and os.path.realpath(os.path.join(str(dot_git.parent), named))


def _outside(dot_git: Spot, named: str) -> Place:
    """Anybody who can write in a base can make a `.git` file, so the folder must name it back."""
    place = place_at(dot_git)
    own, common = place.own, place.common
    if own != common:
        own = common / f"worktrees/{os.path.basename(named)}"
    place, status = Place(own, common), common.status()
    owned = status is not None and status.st_uid == os.stat(dot_git.root).st_uid
    if not owned or str(own) != named or place.checkout() != str(dot_git.parent):
        raise Malformed(
            "its .git file names a folder outside the workspace that is missing, has another "
            "owner or does not name this working tree. `git worktree repair` may mend it"
        )
    return place


def _text(file: Spot) -> str:
    return os.fsdecode(file.read() or b"").partition("\0")[0].strip()
