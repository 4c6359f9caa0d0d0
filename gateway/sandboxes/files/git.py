"""What git tracks, read from its index: running the host's git in a workspace is never safe."""

import os
import re
import stat
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress

_MAX_FILE_BYTES = 256 << 20
_STAT_BYTES = 40
_EXTENDED = 0x4000


def tracked_among(git_folder: str, wanted: Collection[str]) -> set[str]:
    """Those that are tracked files or hold some. No other is kept: a sandbox writes the index."""
    sha256 = re.search(rb"(?i)objectformat\s*=\s*sha256", _read(f"{git_folder}/config"))
    longest = max(map(len, wanted), default=0)
    paths: set[str] = set()
    with suppress(ValueError, IndexError, struct.error):
        for name in _names(_read(f"{git_folder}/index"), 32 if sha256 else 20):
            path = os.fsdecode(name)[: longest + 1]
            while path:
                if path in wanted:
                    paths.add(path)
                path = path.rpartition("/")[0]
    return paths


def named_folder(git_file: str) -> str | None:
    """A submodule's `.git` is a file that says where its folder is."""
    named = re.fullmatch(rb"gitdir: ([^\0\r\n]{1,4096})\s*", _read(git_file))
    return os.fsdecode(named[1]) if named else None


def exclude_line(relative_path: str) -> str:
    """A line of an excludes file that matches just this path."""
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", relative_path).replace("\n", "?")


def remove_commondir(git_folder: str) -> bool:
    """That file makes the host's git take its config and hooks from another folder."""
    try:
        folder = os.open(git_folder, os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            os.unlink("commondir", dir_fd=folder)
        finally:
            os.close(folder)
    except OSError:
        return False
    return True


def _read(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            size = status.st_size if stat.S_ISREG(status.st_mode) else 0
            return file.read(min(size, _MAX_FILE_BYTES))
    except OSError:
        return b""


def _names(index: bytes, hash_bytes: int) -> Iterator[bytes]:
    signature, version, count = struct.unpack_from(">4sII", index)
    offset, name = 12, b""
    for _ in range(count if signature == b"DIRC" else 0):
        entry = offset
        offset += _STAT_BYTES + hash_bytes
        (flags,) = struct.unpack_from(">H", index, offset)
        offset += 4 if flags & _EXTENDED else 2
        prefix = b""
        if version == 4:  # Each name is told as a change to the one before.
            dropped, offset = _varint(index, offset)
            prefix = name[: len(name) - dropped]
        end = index.index(0, offset)
        name = prefix + index[offset:end]
        if len(name) > 4096:
            raise ValueError("no path is this long")
        offset = end + 1 if version == 4 else entry + (end - entry + 8) // 8 * 8
        yield name


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    value = -1
    for at in range(offset, offset + 4):
        value = (value + 1) << 7 | data[at] & 0x7F
        if not data[at] & 0x80:
            return value, at + 1
    raise ValueError("no path is this long")
