"""Reads folders of this machine without following a link. It blocks, and raises OSError."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from gateway.sandboxes.git.errors import TooLarge
from gateway.sandboxes.trees.descent import Descent

MAX_FILE_BYTES = 256 << 20
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENXIO)


@dataclass(frozen=True, slots=True)
class Spot:
    """A path below a trusted root. A link on the way counts as nothing being there."""

    root: str
    # Empty, or it starts with a slash.
    below: str = ""

    def __truediv__(self, name: str) -> "Spot":
        return Spot(self.root, f"{self.below}/{name}")

    def __str__(self) -> str:
        return self.root + self.below

    @property
    def parent(self) -> "Spot":
        return Spot(self.root, self.below.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.below.rpartition("/")[2]

    @contextmanager
    def entered(self) -> Iterator[int]:
        with Descent(self.root, "") as descent:
            yield descent.folder(self.below)

    def status(self) -> os.stat_result | None:
        with unless_absent(), self.parent.entered() as folder:
            return os.stat(self.name or ".", dir_fd=folder, follow_symlinks=False)
        return None

    def is_folder(self) -> bool:
        status = self.status()
        return status is not None and stat.S_ISDIR(status.st_mode)

    def open(self) -> BinaryIO | None:
        """None unless it is a regular file."""
        with unless_absent(), Descent(self.root, "") as descent:
            return open_regular(descent, self.below)
        return None

    def read(self) -> bytes | None:
        """None unless it is a regular file."""
        if (file := self.open()) is None:
            return None
        with file:
            return read_whole(file)

    def read_link(self) -> bytes:
        with self.parent.entered() as folder:
            return os.readlink(os.fsencode(self.name), dir_fd=folder)

    def listing(self) -> dict[str, os.stat_result]:
        found = {}
        with unless_absent(), self.entered() as folder:
            for name in os.listdir(folder):
                try:
                    found[name] = os.stat(name, dir_fd=folder, follow_symlinks=False)
                except FileNotFoundError:
                    continue
        return found

    def files(self) -> Iterator[tuple[str, os.stat_result]]:
        """All that is below it and is no folder, by relative path."""
        waiting = [(self, "")]
        while waiting:
            folder, prefix = waiting.pop()
            for name, status in folder.listing().items():
                if stat.S_ISDIR(status.st_mode):
                    waiting.append((folder / name, f"{prefix}{name}/"))
                else:
                    yield prefix + name, status


@contextmanager
def unless_absent() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in ABSENT and not isinstance(error, FileNotFoundError):
            raise


def open_regular(descent: Descent, path: str) -> BinaryIO | None:
    fd = descent.open_file(path)
    if stat.S_ISREG(os.fstat(fd).st_mode):
        return open(fd, "rb", buffering=0)
    os.close(fd)
    return None


def read_whole(file: BinaryIO) -> bytes:
    if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
        raise TooLarge(f"one of its files is over {MAX_FILE_BYTES >> 20} MB")
    return file.read()


def pieces_of(file: BinaryIO) -> Iterator[bytes]:
    while piece := file.read(1 << 18):
        yield piece
