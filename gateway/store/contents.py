"""The content store: the bytes of change sets, each kept once under its SHA-256. It blocks."""

import errno
import fcntl
import hashlib
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from gateway.core.sessions import Workspace
from gateway.host.system import FEW, flush_file_system, flush_path

_DIGEST = re.compile("[0-9a-f]{64}")
_DRAFT = "draft-"
# A draft that has not been written to for this long was left by a crash.
_STALE_DRAFT_S = 3600
# Content up to this size is hashed before it is written, since the store may have it already.
_HELD_BYTES = 1 << 20


class Contents:
    """Methods raise OSError, such as when the disk is full or the content is no longer kept."""

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)

    def add(self, pieces: Iterable[bytes]) -> tuple[str, int]:
        """Returns the digest and the size. It is not safe from a power cut until `flush`."""
        rest, head = iter(pieces), bytearray()
        for piece in rest:
            head += piece
            if len(head) > _HELD_BYTES:
                break
        else:
            return self.add_bytes(bytes(head)), len(head)
        hashed, size = hashlib.sha256(), 0
        with self._draft() as (draft, fd):
            for piece in chain([bytes(head)], rest):
                hashed.update(piece)
                write_all(fd, piece)
                size += len(piece)
            digest = hashed.hexdigest()
            with self._locked(fcntl.LOCK_SH):
                kept = self._refresh(digest)
                if not kept:
                    os.replace(draft, self.path(digest))
            if kept:
                os.unlink(draft)
        return digest, size

    def add_bytes(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        with self._locked(fcntl.LOCK_SH):
            if not self._refresh(digest):
                with self._draft() as (draft, fd):
                    write_all(fd, content)
                    os.replace(draft, self.path(digest))
        return digest

    def temporary(self) -> BinaryIO:
        """A file with no name, on the store's disk: /tmp may be small, or held in memory."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        return tempfile.TemporaryFile(dir=self._folder, prefix=_DRAFT)

    def path(self, digest: str) -> str:
        if not _DIGEST.fullmatch(digest):
            raise FileNotFoundError(errno.ENOENT, "No content has that name")
        return f"{self._folder}/{digest}"

    def has(self, digest: str, size: int | None = None) -> bool:
        """With `size`, content that a power cut truncated does not count."""
        try:
            stored = os.stat(self.path(digest)).st_size
        except FileNotFoundError:
            return False
        return size in (None, stored)

    def size(self, digest: str) -> int:
        """0 if it is missing."""
        with suppress(FileNotFoundError):
            return os.stat(self.path(digest)).st_size
        return 0

    def capacity(self) -> int:
        """The size of the disk that holds it."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        return shutil.disk_usage(self._folder).total

    def open(self, digest: str) -> BinaryIO:
        return open(self.path(digest), "rb")

    def read(self, digest: str) -> bytes:
        with self.open(digest) as file:
            content = file.read()
        if hashlib.sha256(content).hexdigest() != digest:
            raise FileNotFoundError(errno.ENOENT, "The stored content is damaged")
        return content

    def flush(self, digests: Collection[str]) -> None:
        """Makes those that it has safe from a power cut."""
        if len(digests) > FEW:
            with self._locked(fcntl.LOCK_SH) as fd:
                flush_file_system(fd)
        elif digests:
            for digest in digests:
                with suppress(FileNotFoundError):
                    flush_path(self.path(digest))
            with suppress(FileNotFoundError):
                flush_path(self._folder)

    def remove_except(self, keep: Collection[str], spare_newer_than_s: float) -> None:
        """Adding content again makes it new, so that it lasts until its change set is recorded."""
        wanted, now = frozenset(keep), time.time()
        with suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.name.startswith(_DRAFT):
                    self._remove(entry.path, now - max(spare_newer_than_s, _STALE_DRAFT_S))
                elif entry.name not in wanted and _DIGEST.fullmatch(entry.name):
                    self._remove(entry.path, now - spare_newer_than_s)

    def _remove(self, path: str, older_than: float) -> None:
        with self._locked(fcntl.LOCK_EX), suppress(FileNotFoundError):
            if os.stat(path).st_mtime <= older_than:
                os.unlink(path)

    def _refresh(self, digest: str) -> bool:
        """False if it is missing or damaged. A sound one is not replaced: it may be flushed."""
        try:
            fd = os.open(self.path(digest), os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            if digest_of(fd) != digest:
                return False
            os.utime(fd)
            return True
        finally:
            os.close(fd)

    @contextmanager
    def _locked(self, how: int) -> Iterator[int]:
        """Keeps any replica from adding content between the look at its age and its removal."""
        fd = self._open("lock", os.O_RDWR | os.O_CREAT)
        try:
            fcntl.flock(fd, how)
            yield fd
        finally:
            os.close(fd)

    @contextmanager
    def _draft(self) -> Iterator[tuple[str, int]]:
        name = f"{_DRAFT}{secrets.token_hex(8)}"
        fd = self._open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        try:
            yield f"{self._folder}/{name}", fd
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(f"{self._folder}/{name}")
            raise
        finally:
            os.close(fd)

    def _open(self, name: str, flags: int) -> int:
        try:
            return os.open(f"{self._folder}/{name}", flags, 0o600)
        except FileNotFoundError:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            return os.open(f"{self._folder}/{name}", flags, 0o600)


def pieces_of(fd: int) -> Iterator[bytes]:
    while piece := os.read(fd, 1 << 16):
        yield piece


def digest_of(fd: int) -> str:
    hashed = hashlib.sha256()
    for piece in pieces_of(fd):
        hashed.update(piece)
    return hashed.hexdigest()


def write_all(fd: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(fd, rest) :]


@dataclass(frozen=True, slots=True)
class ChangeStorage:
    """Where change sets are kept and applied. Replicas share all of it."""

    contents: Contents
    # For the locks and journals of applying.
    journals: Path
    # The folder that is a workspace's base.
    base_of: Callable[[Workspace], Path]
