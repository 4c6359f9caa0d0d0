"""Packs a folder on the host into an archive, and unpacks one. These functions block."""

import os
import re
import sys
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from gateway.core.errors import CallgateError, Conflict, InvalidInput, NotFound, TooLarge
from gateway.core.text import visible
from gateway.core.workspaces import LeftOut, Transferred
from gateway.sandboxes.archives.entries import Entry, Refusal, open_file, walk
from gateway.sandboxes.archives.packing import END, Tally, header, padding
from gateway.sandboxes.archives.unpacking import Archive

_CHUNK = 256 * 1024
# Files that configure git, Claude Code or Callgate on the host, and so could run code remote.
_HOST_CONFIG = re.compile(
    r"(?is)(?:.*/)?(?:\.claude|\.callgate|callgate\.toml|\.git/(?:(?:modules|worktrees)/.+/)?"
    r"(?:hooks|config|config\.worktree|commondir))(?:/.*)?"
)
_IN_GIT = re.compile(r"(?is)(?:.*/)?\.git(/.*)?")


def pack(folder: Path, left_out: list[LeftOut], exclude: Sequence[str] = ()) -> Iterator[bytes]:
    """Streams a tar of the folder's contents, appending what it cannot include to `left_out`.

    Each glob in `exclude` matches a name at any depth, or a path relative to the folder.
    """
    globs = [glob.removeprefix("./").rstrip("/") for glob in exclude]

    def excluded(path: str) -> bool:
        spellings = (path, path.rpartition("/")[2])
        return any(fnmatchcase(text, glob) for glob in globs for text in spellings)

    with _opened(folder) as root:
        for entry, _ in walk(root, os.listdir(root), excluded=excluded):
            if entry.problem:
                left_out.append(LeftOut(path=visible(entry.path), reason=entry.problem))
                continue
            yield header(entry)
            if entry.size:
                yield from _content(root, entry)
    yield END


def _content(root: int, entry: Entry) -> Iterator[bytes]:
    remaining = entry.size
    with open(open_file(root, entry.path), "rb") as file:
        while data := file.read(min(remaining, _CHUNK)):
            remaining -= len(data)
            yield data if remaining else data + padding(entry.size)
    if remaining:
        raise Conflict(f"{entry.path} changed while it was being read. Try again.")


def unpack(
    archive: IO[bytes], folder: Path, *, overwrite: bool = False, protected: bool = False
) -> Transferred:
    """Writes an untrusted download into the folder. A refused archive changes nothing.

    Files that configure programs on the host are left out unless `protected` is set.
    """
    tally, wanted = Tally(), []
    try:
        # Downloads are not compressed, so a valid one unpacks to less than its own size.
        opened = Archive(archive, archive.seek(0, os.SEEK_END), sys.maxsize)
        for entry in opened.entries:
            if not protected and _configures_host(entry):
                tally.leave_out(entry.path, "programs on this machine would obey it")
            else:
                tally.keep(entry)
                wanted.append(entry)
        _write(opened, folder, wanted, overwrite)
    except Refusal as refusal:
        raise error_for(refusal.kind, str(refusal)) from None
    local, remote = tally.summary(), _gateway_summary(archive)
    return local.model_copy(
        update={
            "left_out": (*remote.left_out, *local.left_out),
            "left_out_count": remote.left_out_count + local.left_out_count,
        }
    )


def _configures_host(entry: Entry) -> bool:
    in_git = _IN_GIT.fullmatch(entry.path)
    # A symlink at or in `.git`, or a `.git` file, could point git at another config or hooks.
    if in_git and (entry.kind == "link" or (entry.kind == "file" and not in_git[1])):
        return True
    return bool(_HOST_CONFIG.fullmatch(entry.path))


def _write(archive: Archive, folder: Path, entries: Sequence[Entry], overwrite: bool) -> None:
    with _opened(folder, create=True) as root:
        archive.check(root, (), entries)
        for entry in entries:
            if not overwrite and entry.kind != "folder" and os.path.lexists(folder / entry.path):
                raise Conflict(f"{folder / entry.path} exists, and overwriting was not asked for.")
        archive.write(root, (), entries)


def _gateway_summary(archive: IO[bytes]) -> Transferred:
    """The gateway's own account of what it left out, from the archive's pax comment."""
    archive.seek(0)
    with tarfile.TarFile(fileobj=archive, encoding="utf-8") as tar, suppress(ValidationError):
        return Transferred.model_validate_json(tar.pax_headers.get("comment", ""))
    return Transferred(files=0, bytes=0)


@contextmanager
def _opened(folder: Path, *, create: bool = False) -> Iterator[int]:
    try:
        if create:
            folder.mkdir(parents=True, exist_ok=True)
        root = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield root
        finally:
            os.close(root)
    except OSError as error:
        raise CallgateError(f"{error.filename or folder}: {error.strerror}.") from None


def error_for(kind: str, text: str) -> CallgateError:
    """Converts a `Refusal`'s kind and text to the matching `CallgateError`."""
    if kind == "invalid":
        return InvalidInput("archive", text)
    return {"too_large": TooLarge, "missing": NotFound}.get(kind, Conflict)(text)
