"""Points a clone's git files at the clone, so that nothing done there reaches the user's git.

A `.git` file that is left as it was leads nowhere, since its folder does not name the clone back.
It blocks, and raises OSError.
"""

import os
from contextlib import suppress

from gateway.core.changes import Bases
from gateway.sandboxes.git.config import edited, parse_config
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.folders import Spot
from gateway.sandboxes.git.names import is_shared
from gateway.sandboxes.git.objects import with_alternates
from gateway.sandboxes.git.places import (
    Place,
    in_sandbox,
    named_folder,
    place_at,
    place_of,
    spot_of,
)
from gateway.sandboxes.stages.cloning import Cloner
from gateway.store.contents import write_all

_LINKS_TO_WORKTREES = ("worktrees/", "gitdir", "commondir", "locked")


def redirect_git_files(cloner: Cloner, origins: Bases, top: str, clone: Spot) -> None:
    """For one base, whose files are in `clone`."""
    # Each folder of the user's that was cloned, and where to.
    moved = {str(spot_of(origins, top)): clone}
    paths = (path for path in cloner.git_files if path.startswith(f"{top}/"))
    for path in sorted(paths, key=lambda each: each.count("/")):
        old, new = spot_of(origins, path), clone / path[len(top) + 1 :]
        with suppress(Malformed):
            if (named := named_folder(old)) is None:
                continue
            if above := max((at for at in moved if named.startswith(f"{at}/")), default=None):
                _point(old, new, moved[above] / named[len(above) + 1 :])
            elif not in_sandbox(origins, named):
                _bring_in(cloner, place_of(origins, path), new, path)
                moved[named] = new


def anchor_alternates(cloner: Cloner) -> None:
    """Borrowed objects are only ever read, but a relative path to them would now miss."""
    for old, new in cloner.object_folders:
        with suppress(Malformed):
            if lenders := with_alternates(old)[1:]:
                _replace(new / "info/alternates", "".join(f"{each}\n" for each in lenders))


def _point(old: Spot, new: Spot, folder: Spot) -> None:
    _replace(new, f"gitdir: {os.path.relpath(str(folder), str(new.parent))}\n")
    place = place_at(old)
    if place.checkout() != str(old.parent):
        return
    back = os.path.relpath(str(new.parent), str(folder))
    if place.own != place.common:
        _replace(folder / "gitdir", f"{back}/.git\n")
        return
    for config in (folder / "config", folder / "config.worktree"):
        if "core.worktree" in parse_config(content := config.read() or b""):
            _replace(config, os.fsdecode(edited(content, {"core.worktree": [back]})))


def _bring_in(cloner: Cloner, place: Place, dot_git: Spot, path: str) -> None:
    """A linked worktree or a submodule becomes a repository of its own."""

    def is_wanted(name: str) -> bool:
        return name not in _LINKS_TO_WORKTREES

    def is_common(name: str) -> bool:
        return is_wanted(name) and (name == "logs/" or is_shared(name.removesuffix("/")))

    def is_own(name: str) -> bool:
        return is_wanted(name) and (name.endswith("/") or not is_shared(name))

    with dot_git.parent.entered() as folder:
        os.unlink(dot_git.name, dir_fd=folder)
    if place.own == place.common:
        cloner.clone(place.own, dot_git, path, is_wanted)
    else:
        cloner.clone(place.common, dot_git, path, is_common)
        cloner.clone(place.own, dot_git, path, is_own)


def _replace(file: Spot, text: str) -> None:
    """Never in place, since the clone may share the file with the user's repository."""
    if (status := file.status()) is None:
        return
    with file.parent.entered() as folder:
        os.unlink(file.name, dir_fd=folder)
        fd = os.open(file.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        write_all(fd, os.fsencode(text))
        os.fchmod(fd, status.st_mode & 0o777)
        if os.geteuid() == 0:
            os.fchown(fd, status.st_uid, status.st_gid)
    finally:
        os.close(fd)
