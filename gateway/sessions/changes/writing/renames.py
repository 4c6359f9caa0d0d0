"""Renames that overwrite nothing."""

import errno
import os
from typing import NamedTuple

from gateway.host import system


class Entry(NamedTuple):
    """A name in an open folder."""

    folder: int
    name: str

    def status(self) -> os.stat_result | None:
        try:
            return os.stat(self.name, dir_fd=self.folder, follow_symlinks=False)
        except OSError as error:
            # Nor is there anything under a name that the file system cannot hold.
            if error.errno in (errno.ENOENT, errno.ENAMETOOLONG, errno.EILSEQ):
                return None
            raise


def exchange(one: Entry, other: Entry) -> bool:
    """False if the file system cannot."""
    return system.rename("exchange", one, other)


def replace(source: Entry, target: Entry) -> None:
    os.rename(source.name, target.name, src_dir_fd=source.folder, dst_dir_fd=target.folder)


def move(source: Entry, target: Entry) -> None:
    """Raises FileExistsError if the name is taken. A crash may leave the file under both names."""
    if system.rename("no replace", source, target):
        return
    try:
        os.link(
            source.name,
            target.name,
            src_dir_fd=source.folder,
            dst_dir_fd=target.folder,
            follow_symlinks=False,
        )
    except OSError as error:
        # It is a folder, or the file system has no hard links.
        if error.errno not in (errno.EPERM, *system.UNSUPPORTED):
            raise
        if target.status():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        replace(source, target)
    else:
        os.unlink(source.name, dir_fd=source.folder)
