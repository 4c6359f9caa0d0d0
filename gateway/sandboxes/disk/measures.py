"""Amounts of disk, and what a backend's storage must offer so that sessions can be measured."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from gateway.core.sessions import Workspace

# What a file counts for against a session's limit, so that the limit bounds empty files too.
FILE_BYTES = 4096

# A file system can run out of either.
Resource = Literal["bytes", "files"]
RESOURCES: tuple[Resource, ...] = ("bytes", "files")


@dataclass(frozen=True, slots=True)
class Amount:
    """Allocated bytes, and inodes."""

    bytes: int = 0
    files: int = 0

    def __getitem__(self, resource: Resource) -> int:
        return self.bytes if resource == "bytes" else self.files

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.bytes + other.bytes, self.files + other.files)

    def __sub__(self, other: "Amount") -> "Amount":
        """Neither part goes below zero."""
        return Amount(max(0, self.bytes - other.bytes), max(0, self.files - other.files))

    def at_most(self, other: "Amount") -> "Amount":
        return Amount(min(self.bytes, other.bytes), min(self.files, other.files))

    @property
    def size(self) -> int:
        """What it counts for against a session's limit."""
        return max(self.bytes, self.files * FILE_BYTES)


@dataclass(frozen=True, slots=True)
class Space:
    """One file system. `total.files` is 0 if it has no fixed number of inodes."""

    free: Amount
    total: Amount
    # The file system under it, if it is in a file that grows, as a VM's disk is.
    outer: "Space | None" = None

    @classmethod
    def at(cls, path: os.PathLike[str]) -> "Space":
        """It blocks, and raises OSError."""
        found = os.statvfs(path)
        return cls(
            Amount(found.f_bavail * found.f_frsize, found.f_favail),
            Amount(found.f_blocks * found.f_frsize, found.f_files),
        )


@dataclass(frozen=True, slots=True)
class Usage:
    total: Amount
    # The part that has changed since the time that was asked about. All of it, if that is unknown.
    changed: Amount

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.total + other.total, self.changed + other.changed)


class SessionDisk(Protocol):
    """Where sessions' homes, copies and caches are. Every method may raise Unavailable."""

    @property
    def elsewhere(self) -> str | None:
        """What to call the disk that `space` reads, unless it is that of `sandbox.data_dir`."""

    async def space(self) -> Space | None:
        """The file system that sessions share. It must be cheap: it is read many times a second.

        None if they share none. Each running session is then measured at intervals.
        """

    async def usage(self, session_id: str, since_ns: int) -> Usage:
        """It must not ask the session's runner, and must count what a sandbox made unreadable."""

    async def kept(self, workspaces: Sequence[Workspace]) -> Amount:
        """What these kept workspaces take of the gateway's own disk."""

    async def clear(self, session_id: str, *, copy: bool) -> None:
        """Empties the home of a session that has no sandbox, and may get another.

        With `copy`, its copy and its cache go too, and the notes on it go first. Its stages stay.
        """

    async def free_a_cache(self) -> bool:
        """Deletes something that no session needs, such as an idle copy. False if there is none."""
