"""Facts about a copy that must outlast a crash, and are written on every call's path."""

import os
import struct
from contextlib import suppress
from dataclasses import dataclass

from gateway.sandboxes.sync.folders import CopyFolder

_CALLS = struct.Struct("<q?")
_ALL = struct.Struct("<q??")


@dataclass(frozen=True, slots=True)
class Marks:
    # When the earliest call that is still running began, or 0.
    began_ns: int
    # The copy may hold changes that have not been taken.
    unsettled: bool
    # Those changes may be a trial's, which nothing has allowed.
    trying: bool


def read_marks(folder: CopyFolder) -> Marks:
    """Raises FileNotFoundError if the session has no copy."""
    fd = os.open(folder.path / "marks", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        return Marks(*_ALL.unpack(os.pread(fd, _ALL.size, 0).ljust(_ALL.size, b"\0")))
    finally:
        os.close(fd)


def mark_calls(folder: CopyFolder, began_ns: int, unsettled: bool) -> None:
    with suppress(OSError):  # A full disk must not stop the call that would clear it.
        _write(folder, _CALLS.pack(began_ns, unsettled), 0)


def mark_trial(folder: CopyFolder, trying: bool) -> None:
    """Raises OSError."""
    _write(folder, bytes([trying]), _CALLS.size)


def _write(folder: CopyFolder, data: bytes, offset: int) -> None:
    fd = os.open(f"{folder.path}/marks", os.O_WRONLY)
    try:
        os.pwrite(fd, data, offset)
    finally:
        os.close(fd)
