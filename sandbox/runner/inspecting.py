"""Fingerprints the files named by a call that is waiting for approval. It changes nothing."""

from __future__ import annotations

import hashlib
import os
import stat
from contextlib import suppress

from runner import Json, ToolError
from runner.paths import opened

_CHUNK = 1024 * 1024
# Beyond these limits, a file's fingerprint uses only its size and mtime, and a folder's uses only
# the files seen so far.
_MAX_FILE_BYTES = 32 * _CHUNK
_MAX_BYTES = 256 * _CHUNK
_MAX_ENTRIES = 200_000


def inspect(request: Json) -> Json:
    inspector = _Inspector()
    return {"files": [inspector.state(path, deep) for path, deep in request["paths"]]}


class _Inspector:
    def __init__(self) -> None:
        self._bytes = _MAX_BYTES
        self._entries = _MAX_ENTRIES

    def state(self, path: str, deep: bool) -> Json:
        """`path` is already resolved, so it is a symlink only if the call removes that link."""
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                return {"kind": "link", "digest": _digest(os.readlink(path))}
        except (OSError, ValueError):
            return {"kind": "missing"}
        if stat.S_ISREG(status.st_mode):
            return {"kind": "file", "size": status.st_size, "digest": self._content(path, status)}
        if stat.S_ISDIR(status.st_mode):
            return {"kind": "folder", **(self._tree(path) if deep else {})}
        return {"kind": "other"}

    def _content(self, path: str, status: os.stat_result) -> str:
        if status.st_size <= min(_MAX_FILE_BYTES, self._bytes):
            self._bytes -= status.st_size
            with suppress(OSError, ToolError), opened(path) as fd:
                content = hashlib.sha256()
                for _ in range(status.st_size // _CHUNK + 1):
                    content.update(os.read(fd, _CHUNK))
                return content.hexdigest()
        return _digest(_stamp(status))

    def _tree(self, top: str) -> Json:
        listing = []
        for folder, folders, names in os.walk(top):
            folders.sort()
            self._entries -= 1 + len(names)
            for name in sorted(names):
                with suppress(OSError):
                    listing.append((folder, name, _stamp(os.lstat(f"{folder}/{name}"))))
            if self._entries < 0:
                break
        return {"size": len(listing), "digest": _digest(listing)}


def _stamp(status: os.stat_result) -> tuple[int, int]:
    # An empty file's mtime is ignored: a mask is an empty file whose mtime differs by sandbox.
    return status.st_size, status.st_mtime_ns if status.st_size else 0


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
