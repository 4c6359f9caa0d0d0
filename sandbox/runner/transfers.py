"""The steps of an upload or download. Each transfer has its own worker, which holds its state."""

from __future__ import annotations

import gzip
import os
import tempfile
import zlib
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterator
from itertools import islice
from typing import IO

from runner import WORKSPACE, Json
from runner.entries import FOLDER, MAX_PATH_BYTES, Entry, Refusal, entered, open_file, walk
from runner.jobs import failure
from runner.unpacking import Archive, too_large

_PAGE = 200
_CHUNK = 256 * 1024
_GZIP = b"\x1f\x8b"


class OpenTransfer:
    def __init__(self, home: str) -> None:
        self._home = home
        self._workspace = os.open(WORKSPACE, FOLDER)
        self._pending_entries: Iterator[Entry] = iter(())
        self._spool: IO[bytes] | None = None

    def receive(self, request: Json) -> Json:
        self._spool = self._spool or self._temporary_file()
        self._spool.write(a2b_base64(request["data"]))
        return {}

    def open_archive(self, request: Json) -> Json:
        spool = self._spool or self._temporary_file()
        spool.seek(0)
        if spool.read(len(_GZIP)) == _GZIP:
            spool = self._spool = self._inflated(spool, request["max_bytes"])
        self._archive = Archive(spool, request["max_bytes"], request["max_entries"])
        self._pending_entries = iter(self._archive.entries)
        return {}

    def check(self, request: Json) -> Json:
        skipped = set(request["skipped"])
        self._below = _path_parts(request["target"])
        self._wanted = [
            e for number, e in enumerate(self._archive.entries) if number not in skipped
        ]
        self._archive.check(self._workspace, self._below, self._wanted)
        return {}

    def write(self, request: Json) -> Json:
        self._archive.write(self._workspace, self._below, self._wanted)
        return {}

    def open_path(self, request: Json) -> Json:
        target = request["target"]
        *above, name = _path_parts(target) or ["."]
        try:
            with entered(self._workspace, above) as folder:
                try:
                    self._root, is_folder = os.open(name, FOLDER, dir_fd=folder), True
                except NotADirectoryError:
                    self._root, is_folder = os.dup(folder), False
        except FileNotFoundError:
            raise Refusal("missing", f"{target} does not exist.") from None
        except OSError as error:
            text = f"{target} cannot be opened without following a link: {error.strerror}."
            raise Refusal("conflict", text) from None
        self._listed: list[tuple[str, int]] = []
        self._pending_entries = self._walk(os.listdir(self._root) if is_folder else [name])
        return {"is_folder": is_folder}

    def entries(self, request: Json) -> Json:
        page = islice(self._pending_entries, _PAGE)
        return {"entries": [tuple(e._replace(path=e.path[:MAX_PATH_BYTES])) for e in page]}

    def read(self, request: Json) -> Json:
        read = self._archive.piece if self._spool else self._piece
        data = b"".join(read(*piece) for piece in request["pieces"])
        return {"data": b2a_base64(data, newline=False).decode()}

    def _walk(self, names: list[str]) -> Iterator[Entry]:
        for entry, inode in walk(self._root, names):
            self._listed.append((entry.path, inode))
            yield entry

    def _piece(self, number: int, offset: int, length: int) -> bytes:
        path, inode = self._listed[number]
        with open(open_file(self._root, path), "rb", buffering=0) as file:
            same = os.fstat(file.fileno()).st_ino == inode
            data = os.pread(file.fileno(), length, offset) if same else b""
        if len(data) < length:
            raise Refusal("conflict", f"{path} changed while it was being read. Try again.")
        return data

    def _temporary_file(self) -> IO[bytes]:
        """An unlinked file, which no command can reach and which leaves nothing behind.

        It is in the home folder, on disk, because /tmp counts against the memory limit.
        """
        return tempfile.TemporaryFile(dir=self._home)

    def _inflated(self, packed: IO[bytes], max_bytes: int) -> IO[bytes]:
        plain = self._temporary_file()
        packed.seek(0)
        try:
            with packed, gzip.GzipFile(fileobj=packed, mode="rb") as inflating:
                while data := inflating.read(_CHUNK):
                    plain.write(data)
                    if plain.tell() > max_bytes:
                        raise too_large(max_bytes)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise Refusal("invalid", "its gzip data is damaged or cut short") from None
        return plain


_transfer: OpenTransfer | None = None


def step(request: Json) -> Json:
    global _transfer
    if request["first"]:
        _transfer = OpenTransfer(request["home"])
    if _transfer is None:
        return failure("Its process was killed, by a command or for lack of memory.")
    try:
        reply: Json = getattr(_transfer, request["step"])(request)
    except Refusal as refusal:
        return {"refusal": refusal.kind, "text": str(refusal)}
    except OSError as error:
        return failure(f"{error.filename or 'The archive'}: {error.strerror}.")
    return reply


def _path_parts(target: str) -> list[str]:
    return [name for name in target[len(WORKSPACE) :].split("/") if name]
