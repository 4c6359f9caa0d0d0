"""What git tracks, read from its index: running the host's git in a workspace is never safe."""

import glob
import hashlib
import os
import re
import stat
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

_MAX_FILE_BYTES = 256 << 20
_MAX_SHARED_INDEXES = 4
_STAT_BYTES = 40
_ASSUME_UNCHANGED, _EXTENDED = 0x8000, 0x4000
_SKIP_WORKTREE = 0x4000


class IndexEntry(NamedTuple):
    name: str
    blob: bytes
    # Git was told to overlook edits, which is how people keep real values in a tracked file.
    ignores_edits: bool


def entries_under(git_folder: str, wanted: Collection[str]) -> dict[str, IndexEntry]:
    """For each wanted path that is a tracked file or a folder with some, one such file's entry.

    Other entries are not kept in memory, because a sandbox can make the index very large.
    """
    # A split index keeps most entries in another file. Git leaves old ones there for a while.
    shared = sorted(glob.glob(f"{glob.escape(git_folder)}/sharedindex.*"), key=_modified)
    found: dict[str, IndexEntry] = {}
    for file in (*shared[-_MAX_SHARED_INDEXES:], f"{git_folder}/index"):
        index = _read(file)
        # Before version 4 names are written out, so most lookups need no parsing.
        if index[7:8] == b"\4" or any(
            os.fsencode(name) + end in index for name in wanted for end in (b"\0", b"/")
        ):
            sha256 = re.search(rb"(?i)objectformat\s*=\s*sha256", _read(f"{git_folder}/config"))
            found |= entries_in(index, wanted, 32 if sha256 else 20)
    return found


def _modified(file: str) -> float:
    with suppress(OSError):
        return os.lstat(file).st_mtime
    return 0


def entries_in(
    index: bytes, wanted: Collection[str], hash_bytes: int = 20
) -> dict[str, IndexEntry]:
    longest = max(map(len, wanted), default=0)
    found: dict[str, IndexEntry] = {}
    with suppress(ValueError, IndexError, struct.error):
        for entry in _entries(index, hash_bytes):
            path = entry.name[: longest + 1]
            while path:
                if path in wanted:
                    found[path] = entry
                path = path.rpartition("/")[0]
    return found


def holds(entry: IndexEntry, content: bytes) -> bool:
    """Whether the entry's blob is this content, as it is or checked out with CRLF."""
    algorithm = "sha256" if len(entry.blob) == 32 else "sha1"
    return any(
        hashlib.new(algorithm, b"blob %d\0%b" % (len(form), form)).digest() == entry.blob
        for form in (content, content.replace(b"\r\n", b"\n"))
    )


def named_folder(git_file: str) -> str | None:
    """A submodule's `.git` is a file that says where its folder is."""
    named = re.fullmatch(rb"gitdir: ([^\0\r\n]{1,4096})\s*", _read(git_file))
    return os.fsdecode(named[1]) if named else None


def exclude_line(relative_path: str) -> str:
    """A line of an excludes file that matches just this path."""
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", relative_path).replace("\n", "?")


def _read(path: str) -> bytes:
    return content_of(path) or b""


def content_of(path: str) -> bytes | None:
    """Returns None for anything but a readable regular file within the size limit."""
    try:
        with open(path, "rb", opener=_open_plainly) as file:
            status = os.fstat(file.fileno())
            plain = stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_FILE_BYTES
            return file.read(status.st_size) if plain else None
    except OSError:
        return None


def _open_plainly(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _entries(index: bytes, hash_bytes: int) -> Iterator[IndexEntry]:
    signature, version, count = struct.unpack_from(">4sII", index)
    offset, name = 12, b""
    for _ in range(count if signature == b"DIRC" else 0):
        entry = offset
        offset += _STAT_BYTES + hash_bytes
        blob = index[offset - hash_bytes : offset]
        flags, more = struct.unpack_from(">HH", index, offset)
        overlooked = flags & _ASSUME_UNCHANGED or (flags & _EXTENDED and more & _SKIP_WORKTREE)
        offset += 4 if flags & _EXTENDED else 2
        prefix = b""
        if version == 4:  # Each name is stored as a change to the one before.
            dropped, offset = _varint(index, offset)
            prefix = name[: len(name) - dropped]
        end = index.index(0, offset)
        name = prefix + index[offset:end]
        if len(name) > 4096:
            raise ValueError("no path is this long")
        offset = end + 1 if version == 4 else entry + (end - entry + 8) // 8 * 8
        yield IndexEntry(os.fsdecode(name), blob, bool(overlooked))


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    value = -1
    for at in range(offset, offset + 4):
        value = (value + 1) << 7 | data[at] & 0x7F
        if not data[at] & 0x80:
            return value, at + 1
    raise ValueError("no path is this long")
