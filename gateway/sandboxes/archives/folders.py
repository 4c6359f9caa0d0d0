"""A folder of the host, to and from an archive. It blocks."""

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
# What the host's git, Claude Code or Callgate would obey, and a link that could stand in for it.
_STEERING = re.compile(
    r"(?is)(?:.*/)?(?:\.claude|\.callgate|callgate\.toml|\.git/(?:(?:modules|worktrees)/.+/)?"
    r"(?:hooks|config|config\.worktree|commondir))(?:/.*)?"
)
_IN_GIT = re.compile(r"(?is)(?:.*/)?\.git(/.*)?")


def pack(folder: Path, left_out: list[LeftOut], exclude: Sequence[str] = ()) -> Iterator[bytes]:
    """A tar of the folder's contents. `left_out` gains what no archive may hold, as it goes.

    Each of `exclude` is a glob for a name at any depth, or for a path from the folder.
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
    """Writes a download into the folder, trusting nothing in it. A refusal changes nothing.

    Files that steer programs on the host are left out unless `protected` is set.
    """
    tally, wanted = Tally(), []
    try:
        # A download is not compressed, so an honest one unpacks to less than its own size.
        opened = Archive(archive, archive.seek(0, os.SEEK_END), sys.maxsize)
        for entry in opened.entries:
            if not protected and _steers(entry):
                tally.leave_out(entry.path, "programs on this machine would obey it")
            else:
                tally.keep(entry)
                wanted.append(entry)
        _write(opened, folder, wanted, overwrite)
    except Refusal as refusal:
        raise error_for(refusal.kind, str(refusal)) from None
    here, there = tally.summary(), _stated(archive)
    return here.model_copy(
        update={
            "left_out": (*there.left_out, *here.left_out),
            "left_out_count": there.left_out_count + here.left_out_count,
        }
    )


def _steers(entry: Entry) -> bool:
    in_git = _IN_GIT.fullmatch(entry.path)
    if in_git and (entry.kind == "link" or (entry.kind == "file" and not in_git[1])):
        return True
    return bool(_STEERING.fullmatch(entry.path))


def _write(archive: Archive, folder: Path, entries: Sequence[Entry], overwrite: bool) -> None:
    with _opened(folder, create=True) as root:
        archive.check(root, (), entries)
        for entry in entries:
            if not overwrite and entry.kind != "folder" and os.path.lexists(folder / entry.path):
                raise Conflict(f"{folder / entry.path} exists, and overwriting was not asked for.")
        archive.write(root, (), entries)


def _stated(archive: IO[bytes]) -> Transferred:
    """What the gateway says that it left out."""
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
    """A `Refusal` as one of the errors that cross package lines."""
    if kind == "invalid":
        return InvalidInput("archive", text)
    return {"too_large": TooLarge, "missing": NotFound}.get(kind, Conflict)(text)
