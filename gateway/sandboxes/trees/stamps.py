"""A stamp is the part of a file's status that shows whether it changed.

It is packed into bytes, since a tree may need a million of them.
"""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Mapping
from typing import NamedTuple

# The same as `core.changes.STAGING_PREFIX`. Files with such names are never listed.
STAGING_PREFIX = ".callgate-staged-"
# A folder's stamp has one of these in place of its size.
LISTED = 0
SCRATCH = 1  # Its contents are not followed.
CLOSED = 2  # Its contents cannot be listed, or must not be.

_STAMP = struct.Struct("<IQqqQ")
STAMP_SIZE = _STAMP.size
_LATEST = 2**63 - 1


class Status(NamedTuple):
    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int


def stamp_of(status: os.stat_result, folder_state: int = LISTED) -> bytes:
    mode = status.st_mode
    if stat.S_ISDIR(mode):
        return _STAMP.pack(mode, folder_state, 0, 0, status.st_ino)
    mtime_ns = status.st_mtime_ns
    if not -_LATEST <= mtime_ns <= _LATEST:
        mtime_ns = _LATEST
    return _STAMP.pack(mode, status.st_size, mtime_ns, status.st_ctime_ns, status.st_ino)


def sketch_of(entry: os.DirEntry[str]) -> bytes:
    """What a listing tells without a system call: the inode, and whether it is a folder."""
    mode = stat.S_IFDIR if entry.is_dir(follow_symlinks=False) else 0
    return _STAMP.pack(mode, 0, 0, 0, entry.inode())


def inode_of(stamp: bytes) -> int:
    return int.from_bytes(stamp[-8:], "little")


def status_of(stamp: bytes) -> Status:
    return Status._make(_STAMP.unpack(stamp))


def is_folder(stamp: bytes | None) -> bool:
    return bool(stamp and stamp[1] >> 4 == stat.S_IFDIR >> 12)


def is_file(stamp: bytes | None) -> bool:
    return bool(stamp and stamp[1] >> 4 == stat.S_IFREG >> 12)


def is_link(stamp: bytes | None) -> bool:
    return bool(stamp and stamp[1] >> 4 == stat.S_IFLNK >> 12)


def not_files(stamps: Mapping[str, bytes]) -> list[str]:
    """The paths that hold anything but a regular file, or nothing. Most of a tree is skipped."""
    regular = stat.S_IFREG >> 12
    return [path for path, stamp in stamps.items() if not stamp or stamp[1] >> 4 != regular]


def folder_state(stamp: bytes | None) -> int | None:
    """None unless it is a folder's."""
    return stamp[4] if stamp and is_folder(stamp) else None
