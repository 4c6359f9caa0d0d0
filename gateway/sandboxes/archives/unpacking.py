"""Unpacks an untrusted tar. The whole archive is validated before any of it is written.

The runner also imports this file, so it must use only Python 3.9 and its standard library.
"""

from __future__ import annotations

import os
import shutil
import stat
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any, cast

from .entries import SPECIAL, Entry, Refusal, entered, folders_above, plausible_time, problem_with

_CHUNK = 256 * 1024
_NOT_TAR = "it is not a complete tar or tar.gz archive"


class _SmallReads:
    """Caps each read, because tarfile loads a header into memory whatever size it claims."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, lambda: True

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _CHUNK:
            raise Refusal("too_large", "The archive has a header that is too large.")
        return self._file.read(size)


class Archive:
    """A validated tar: only files, folders, and symlinks that point inside it.

    A hard link is written as a copy, and counts as one against the size limit.
    """

    def __init__(self, file: IO[bytes], max_bytes: int, max_entries: int) -> None:
        self._members: dict[str, tuple[Entry, tarfile.TarInfo]] = {}
        self._folders: set[str] = set()
        self._max_bytes, self._max_entries = max_bytes, max_entries
        self._size = self._count = 0
        file.seek(0)
        try:
            reader = cast("Any", _SmallReads(file))
            self._tar = tarfile.TarFile(fileobj=reader, encoding="utf-8")
            end = 0
            for member in self._tar:
                self._add(member)
                end = self._tar.offset
            file.seek(end)
        except (
            tarfile.TarError,
            ValueError,
            ArithmeticError,
            LookupError,
            RecursionError,
            OSError,
        ):
            raise Refusal("invalid", _NOT_TAR) from None
        # tarfile mistakes a truncated or damaged header for the end of the archive.
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise Refusal("invalid", _NOT_TAR)
        self.entries = [entry for entry, _ in self._members.values()]
        for entry in self.entries:
            if entry.kind != "folder" and entry.path in self._folders:
                raise _invalid_entry(
                    entry.path, f"it is a {entry.kind}, and other entries lie below it"
                )

    def _add(self, member: tarfile.TarInfo) -> None:
        path = _normalise_name(member.name)
        self._count += 1
        if path or not member.isdir():
            if problem := problem_with(path, member.linkname if member.issym() else None):
                raise _invalid_entry(member.name, problem)
            source = self._linked(member) if member.islnk() else member
            self._members[path] = (_entry(path, source), source)
            self._size += self._members[path][0].size
            self._folders.update(folders_above(path))
        if max(self._count, len(self._folders)) > self._max_entries:
            raise Refusal("too_large", f"The archive has more than {self._max_entries:,} entries.")
        if self._size > self._max_bytes:
            raise too_large(self._max_bytes)

    def _linked(self, member: tarfile.TarInfo) -> tarfile.TarInfo:
        _, source = self._members.get(_normalise_name(member.linkname), (None, member))
        if not source.isreg():
            raise _invalid_entry(member.name, "it is a hard link to no earlier file of the archive")
        return source

    def piece(self, number: int, offset: int, length: int) -> bytes:
        """A byte range of the file `entries[number]`."""
        content = self._tar.extractfile(self._members[self.entries[number].path][1])
        assert content
        content.seek(offset)
        return b"".join(content.read(min(_CHUNK, length - at)) for at in range(0, length, _CHUNK))

    def check(self, root: int, below: Sequence[str], entries: Sequence[Entry]) -> None:
        """Raises Refusal if the entries cannot be written. Changes nothing.

        `below` is the path from `root` to the destination folder, which need not exist yet.
        """
        for entry in entries:
            if problem := _obstacle(root, [*below, *entry.path.split("/")], entry):
                raise Refusal("conflict", f"{entry.path!r:.300} cannot be written: {problem}.")
        disk = os.statvfs(root)
        blocks = sum(entry.size // disk.f_frsize + 1 for entry in entries)
        if blocks > disk.f_bavail:
            raise Refusal("too_large", "There is not enough space left for the archive's files.")

    def write(self, root: int, below: Sequence[str], entries: Sequence[Entry]) -> None:
        """Writes each file atomically. A symlink at a file's path is replaced, not followed."""
        for entry in entries:
            names = [*below, *entry.path.split("/")]
            folders = names if entry.kind == "folder" else names[:-1]
            try:
                with entered(root, folders, create=True) as folder:
                    if entry.kind != "folder":
                        self._place(folder, names[-1], entry)
            except OSError as error:
                raise OSError(error.errno, error.strerror, entry.path) from None

    def _place(self, folder: int, name: str, entry: Entry) -> None:
        draft = f".callgate-{os.urandom(6).hex()}"
        try:
            if entry.kind == "link":
                os.symlink(entry.link, draft, dir_fd=folder)
            else:
                self._copy(folder, draft, entry)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise

    def _copy(self, folder: int, name: str, entry: Entry) -> None:
        content = self._tar.extractfile(self._members[entry.path][1])
        assert content
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, entry.mode, dir_fd=folder)
        with open(fd, "wb") as file:
            shutil.copyfileobj(content, file, _CHUNK)
            file.flush()
            os.utime(fd, (entry.mtime, entry.mtime))


def too_large(max_bytes: int) -> Refusal:
    return Refusal("too_large", f"The archive unpacks to more than {max_bytes:,} bytes.")


def _normalise_name(name: str) -> str:
    """Drops empty and `.` parts, such as the `./` that `tar -C folder .` puts before each name."""
    names = "/".join(part for part in name.split("/") if part not in ("", "."))
    return f"/{names}" if name.startswith("/") else names


def _entry(path: str, member: tarfile.TarInfo) -> Entry:
    # Drop the set-id bits and others' write access. The owner can always read and write.
    mode, mtime = member.mode & 0o755 | 0o600, plausible_time(member.mtime)
    if member.size < 0:
        raise _invalid_entry(path, "its size is negative")
    if member.sparse is not None:
        raise _invalid_entry(path, "it is stored as a sparse file; pack it without --sparse")
    if member.isdir():
        return Entry(path, "folder")
    if member.issym():
        return Entry(path, "link", link=member.linkname)
    if member.isreg():
        return Entry(path, "file", member.size, mode, mtime)
    raise _invalid_entry(path, SPECIAL)


def _invalid_entry(name: str, problem: str) -> Refusal:
    return Refusal("invalid", f"{name!r:.300} is refused: {problem}")


def _obstacle(root: int, names: Sequence[str], entry: Entry) -> str:
    """Why the entry cannot be written at the path `names` below `root`. Empty if it can."""
    try:
        with entered(root, names[:-1]) as folder:
            with suppress(FileNotFoundError):
                found = os.stat(names[-1], dir_fd=folder, follow_symlinks=False)
                if stat.S_ISDIR(found.st_mode):
                    return "" if entry.kind == "folder" else "a folder is in its place"
                if entry.kind == "folder":
                    return "a file or a link is in its place"
            return "" if os.access(".", os.W_OK, dir_fd=folder) else "its folder is read-only"
    except FileNotFoundError:
        return _obstacle(root, names[:-1], entry._replace(kind="folder"))
    except PermissionError:
        return "a folder above it cannot be opened"
    except OSError:
        return "a file or a link is in the place of a folder above it"
