"""What an archive may contain, and how to walk a folder without following symlinks.

The runner also imports this file, so it must use only Python 3.9 and its standard library.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

MAX_PATH_BYTES = 2048
MAX_DEPTH = 128
_MAX_NAME_BYTES = 255
# The year 2242, the latest time that a plain tar header can hold.
MAX_MTIME = 8**11 - 1
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
SPECIAL = "it is a device, a pipe or a socket"


class Refusal(Exception):
    def __init__(self, kind: Literal["invalid", "too_large", "conflict", "missing"], text: str):
        super().__init__(text)
        self.kind = kind


class Entry(NamedTuple):
    path: str
    kind: Literal["file", "folder", "link"]
    size: int = 0
    mode: int = 0o755
    mtime: int = 0
    link: str = ""
    # Why no archive may contain this entry, whatever the rules allow. Empty if one may.
    problem: str = ""


def problem_with(path: str, link: str | None = None) -> str:
    """Why an archive may not contain this path or symlink target. Empty if it may."""
    names = path.split("/")
    if path.startswith("/"):
        return "its name is absolute"
    if {"", ".", ".."}.intersection(names):
        return "its name leads out of the folder, or has an empty or `.` part"
    if not _is_text(path + (link or "")):
        return "its name is not UTF-8"
    if (
        max(len(path.encode()), len((link or "").encode())) > MAX_PATH_BYTES
        or max(len(name.encode()) for name in names) > _MAX_NAME_BYTES
        or len(names) > MAX_DEPTH
    ):
        return "its name is too long or too deep"
    if link is not None and not _stays_inside(link, depth=len(names) - 1):
        return "it is a link that could lead out of the folder"
    return ""


def _is_text(name: str) -> bool:
    return "\0" not in name and name.encode(errors="replace").decode() == name


def _stays_inside(link: str, depth: int) -> bool:
    """Whether a symlink `depth` folders below the root is sure to point inside the root.

    `..` is accepted only at the start of the target. Later on it could follow another symlink, and
    then lead any distance upwards.
    """
    steps = [step for step in link.split("/") if step not in ("", ".")]
    climbs = steps.count("..")
    return link[:1] not in ("", "/") and climbs <= depth and ".." not in steps[climbs:]


def folders_above(path: str) -> Iterator[str]:
    """The path's parent folders, nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


@contextmanager
def entered(root: int, names: Sequence[str], *, create: bool = False) -> Iterator[int]:
    """A descriptor for the folder that `names` leads to from `root`. No symlink is followed."""
    folder = os.dup(root)
    try:
        for name in names:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            folder, above = os.open(name, FOLDER, dir_fd=folder), folder
            os.close(above)
        yield folder
    finally:
        os.close(folder)


def open_file(root: int, path: str) -> int:
    """Opens a file to read. If it has been swapped, no pipe blocks and no symlink is followed."""
    *above, name = path.split("/")
    with entered(root, above) as folder:
        return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


def walk(
    folder: int,
    names: Sequence[str],
    prefix: str = "",
    excluded: Callable[[str], bool] = lambda path: False,
) -> Iterator[tuple[Entry, int]]:
    """Yields `names` and everything below them, with inodes. A folder precedes its contents."""
    for name in sorted(names):
        if excluded(prefix + name):
            continue
        try:
            entry, inode = _describe(folder, name, prefix + name)
            descends = entry.kind == "folder" and not entry.problem
            below = os.open(name, FOLDER, dir_fd=folder) if descends else None
        except FileNotFoundError:
            continue
        except OSError as error:
            yield Entry(prefix + name, "file", problem=f"it cannot be read: {error.strerror}"), 0
            continue
        try:
            yield entry, inode
            if below is not None:
                yield from walk(below, os.listdir(below), f"{entry.path}/", excluded)
        finally:
            if below is not None:
                os.close(below)


def _describe(folder: int, name: str, path: str) -> tuple[Entry, int]:
    status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    mode, mtime = status.st_mode & 0o777, plausible_time(status.st_mtime)
    link = os.readlink(name, dir_fd=folder) if stat.S_ISLNK(status.st_mode) else None
    if problem := problem_with(path, link):
        entry = Entry(path, "file", problem=problem)
    elif link is not None:
        entry = Entry(path, "link", 0, mode, mtime, link)
    elif stat.S_ISDIR(status.st_mode):
        entry = Entry(path, "folder", 0, mode, mtime)
    elif stat.S_ISREG(status.st_mode):
        # An unreadable file must be found now, before its header is in the archive.
        os.close(open_file(folder, name))
        entry = Entry(path, "file", status.st_size, mode, mtime)
    else:
        entry = Entry(path, "file", problem=SPECIAL)
    return entry, status.st_ino


def plausible_time(mtime: float) -> int:
    return int(mtime) if 0 <= mtime <= MAX_MTIME else 0
