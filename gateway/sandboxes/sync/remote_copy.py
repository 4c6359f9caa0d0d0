"""The only way into a copy: requests to its runner, whose replies are checked. It blocks."""

import errno
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Annotated, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from gateway.core.errors import Unavailable
from gateway.core.text import shorten, visible
from gateway.sandboxes.sync.base_tree import Base
from gateway.sandboxes.sync.outflow import Outflow
from gateway.sandboxes.trees.batches import ANY, DATA_SIZE, PATHS_SIZE, PER_PATH, pack, unpack
from gateway.sandboxes.trees.scratch_names import in_git_folder
from gateway.sandboxes.trees.stamps import STAGING_PREFIX, STAMP_SIZE, is_file, status_of

# Sends one batch, and gives the runner's reply. The future may raise Unavailable.
Exchange = Callable[[bytes], Future[bytes]]
# A stamp, or b"" for a path that holds nothing.
Stamp = bytes

_IN_FLIGHT = 3
_MAX_PATH = 4096
_MAX_NAME_BYTES = 255
_ABNORMAL = re.compile(rf"/\.{{0,2}}(?:/|\Z)|\0|/{re.escape(STAGING_PREFIX)}")
_StampText = Annotated[str, Field(pattern=rf"^(?:[0-9a-f]{{{2 * STAMP_SIZE}}})?$")]


class Write(NamedTuple):
    """One step of a write. Missing folders are made only in `.git` and in scratch folders."""

    # `remove` takes a folder only if it is empty.
    action: Literal["file", "link", "folder", "remove", "remove_tree"]
    path: str
    # The step is skipped unless the path still has this stamp. None writes over anything.
    expected: Stamp | None
    mode: int = 0o644
    mtime_ns: int = 0
    # A file's bytes or a link's target. Pieces are read as they are sent.
    content: bytes | Iterable[bytes] = b""


class CopyFailed(Unavailable):
    """The runner is well, but could not do it: its disk is full, or it has too many files."""


class Overfull(CopyFailed):
    """The copy has too many files for its runner to list."""


class Nonsense(Unavailable):
    """The runner cannot be believed, and must be replaced."""


class Vanished(Exception):
    """A file was replaced or cut short while it was being read. The next listing has it again."""


class _Reply(BaseModel):
    model_config = ConfigDict(frozen=True)

    error: str | None = None
    errno: int | None = None
    largest: list[tuple[str, Annotated[int, Field(ge=0, lt=2**63)]]] = Field([], max_length=5)


class _Listed(_Reply):
    entries: list[tuple[str, _StampText]] = []
    more: bool = False
    server: str = Field("", max_length=32)
    count: int = 0


class Clock(_Reply):
    now_ns: int = Field(0, ge=0, lt=2**63)
    boot_id: str = Field("", max_length=100)


class _Read(_Reply):
    files: list[tuple[_StampText, Annotated[int, Field(ge=0)]]] = []


class _Written(_Reply):
    stamps: list[_StampText | None] = []


class _Found(_Reply):
    findings: list[tuple[str, Annotated[str, Field(max_length=100)]]] = []
    more: bool = False


_SomeReply = TypeVar("_SomeReply", bound=_Reply)


class RemoteCopy:
    """Methods raise Unavailable. All that they return comes from the sandbox, and may be a lie."""

    def __init__(self, exchange: Exchange, tops: Sequence[str], max_files: int) -> None:
        # The stamp of every path in a `.git`, as of the last listing or write.
        self.git_files: dict[str, Stamp] = {}
        # As of the last listing: the runner's id, and how many paths it knows outside `.git`.
        self.server, self.count = "", 0
        self.outflow = Outflow()
        self._exchange = exchange
        self._prefixes = tuple(f"{top}/" for top in tops)
        self._max_files = max_files
        self._opening: Future[bytes] | None = None
        self._sent_ahead: tuple[bytes, Future[bytes]] | None = None

    def open(self, bases: Sequence[Base], *, emptied: bool = False, sealed_ns: int = 0) -> None:
        """The next listing has every path. An `emptied` copy first loses all that it holds.

        If nothing has changed since `sealed_ns`, it has only git's paths and the unlisted folders.
        """
        self.git_files.clear()
        request = {
            "op": "open",
            "scratch_names": {base.top: base.scratch_names for base in bases},
            "excluded": [path for base in bases for path in base.excluded],
            "mounted": [path for base in bases for path in base.mounted],
            "max_files": self._max_files,
            "emptied": emptied,
            "unchanged_since_ns": sealed_ns,
        }
        # The caller has work of its own to do while the runner lists the copy.
        self._opening = self._exchange(pack(request))

    def recheck(self, files: int) -> None:
        """Has the next listing look again at this many files, in turn, for unnoticed changes."""
        self._ask(_Reply, op="recheck", files=files)

    def clock(self) -> Clock:
        """The time by which the copy's files are stamped."""
        return self._ask(Clock, op="clock")[0]

    def follow(self, folders: Iterable[str]) -> None:
        """From now on these are listed, although they look like scratch folders."""
        for batch in _by_size(sorted(folders)):
            self._ask(_Reply, op="follow", paths=batch)

    def changes(
        self, *, everything: bool = False, to_read: str | None = None
    ) -> Iterator[tuple[str, Stamp]]:
        """The paths that changed since the last listing. Writes through this object do not count.

        If `to_read` is the next file to be read, and the only one, that saves a round trip.
        """
        scan, more, count = True, True, 0
        while more:
            reply = self._send(op="list", scan=scan, everything=everything)
            if scan and to_read and self._is_normal(to_read):
                request = pack({"op": "read", "paths": [to_read], "offset": 0})
                self._sent_ahead = request, self._exchange(request)
            listed, _ = _parse(_Listed, reply.result())
            scan, more, count = False, listed.more, count + max(1000, len(listed.entries))
            # Every file may have been removed, and as many added.
            if count > 4 * self._max_files + 10_000:
                raise _nonsense()
            for path, text in listed.entries:
                if not self._is_normal(path):
                    raise _nonsense()
                yield path, self._noted(path, bytes.fromhex(text))
            self.server, self.count = listed.server, listed.count - len(self.git_files)

    def read(self, paths: Iterable[str]) -> Iterator[tuple[str, Stamp, Iterator[bytes]]]:
        """Each path with its stamp, and the pieces of a file's bytes or of a link's target.

        The pieces never add up to more than the stamp's size. Reading them may raise Vanished.
        """
        for batch in _by_size(paths):
            while batch:
                found = self._read(batch, 0)
                for path, (stamp, piece) in zip(batch, found, strict=False):
                    self.outflow.spend(status_of(stamp).size if is_file(stamp) else 0)
                    yield path, stamp, self._pieces(path, stamp, piece)
                batch = batch[len(found) :]

    def write(
        self, writes: Iterable[Write], *, watched: bool = True
    ) -> Iterator[tuple[str, Stamp | None]]:
        """Yields each step's path and new stamp, in order, or None if the step was skipped.

        Nothing is sent until this is iterated. Scratch folders are not `watched`.
        """
        sent: deque[tuple[Future[bytes], list[str | None]]] = deque()
        self._sent_ahead = None
        for steps, data in _batches(writes):
            request = pack({"op": "write", "steps": steps, "watched": watched}, *data)
            paths = [None if step[0] == "piece" else step[1] for step in steps]
            sent.append((self._exchange(request), paths))
            while sent and (len(sent) >= _IN_FLIGHT or sent[0][0].done()):
                yield from self._written(*sent.popleft())
        while sent:
            yield from self._written(*sent.popleft())

    def set_tripwire(
        self, folders: Iterable[str], files: Iterable[str], *, afresh: bool
    ) -> dict[str, str]:
        """Returns the state of each, and of all else in the folders. Parents are watched first."""
        found: dict[str, str] = {}
        for paths in (folders, files):
            for batch in _by_size(sorted(paths)):
                options = {"folders": paths is folders, "afresh": afresh}
                self._findings(found, op="set_tripwire", paths=batch, **options)
                afresh = False
        return found

    def touched(self) -> set[str]:
        """What has set off the tripwire since the last answer."""
        return set(self._findings({}, op="touched"))

    def _findings(self, found: dict[str, str], **request: object) -> dict[str, str]:
        more, count = True, len(found)
        while more:
            reply, _ = self._ask(_Found, **request)
            request, more = {"op": "more_findings"}, reply.more
            count += max(1000, len(reply.findings))
            if count > 4 * self._max_files + 10_000:
                raise _nonsense()
            for path, state in reply.findings:
                if not (f"{path}/" in self._prefixes or self._is_normal(path)):
                    raise _nonsense()
                found[path] = state
        return found

    def _written(
        self, reply: Future[bytes], paths: list[str | None]
    ) -> Iterator[tuple[str, Stamp | None]]:
        stamps = _parse(_Written, reply.result())[0].stamps
        if len(stamps) != len(paths):
            raise _nonsense()
        for path, text in zip(paths, stamps, strict=True):
            if path is not None:
                yield path, None if text is None else self._noted(path, bytes.fromhex(text))

    def _read(self, paths: Sequence[str], offset: int) -> list[tuple[Stamp, bytes]]:
        reply, data = self._ask(_Read, op="read", paths=paths, offset=offset)
        if not 0 < len(reply.files) <= len(paths) or sum(n for _, n in reply.files) != len(data):
            raise _nonsense()
        found, start = [], 0
        for text, size in reply.files:
            found.append((bytes.fromhex(text), bytes(data[start : start + size])))
            start += size
        return found

    def _pieces(self, path: str, stamp: Stamp, piece: bytes) -> Iterator[bytes]:
        if not stamp:
            raise Vanished
        status, offset = status_of(stamp), len(piece)
        yield piece[: status.size]
        while offset < status.size:
            ((now, piece),) = self._read([path], offset) if is_file(stamp) else [(b"", b"")]
            whole = len(piece) >= min(DATA_SIZE, status.size - offset)
            if not (now and whole) or status_of(now).inode != status.inode:
                raise Vanished
            yield piece[: status.size - offset]
            offset += len(piece)

    def _ask(self, shape: type[_SomeReply], **request: object) -> tuple[_SomeReply, memoryview]:
        return _parse(shape, self._send(**request).result())

    def _send(self, **request: object) -> Future[bytes]:
        opening, self._opening = self._opening, None
        if opening:
            _parse(_Reply, opening.result())
        message, ahead, self._sent_ahead = pack(request), self._sent_ahead, None
        return ahead[1] if ahead and ahead[0] == message else self._exchange(message)

    def _noted(self, path: str, stamp: Stamp) -> Stamp:
        if in_git_folder(path):
            if stamp:
                self.git_files[path] = stamp
            else:
                self.git_files.pop(path, None)
        return stamp

    def _is_normal(self, path: str) -> bool:
        if not path.startswith(self._prefixes) or len(path) > _MAX_PATH or _ABNORMAL.search(path):
            return False
        if path.isascii() and len(path) <= _MAX_NAME_BYTES:
            return True
        try:
            raw = os.fsencode(path)
        except UnicodeError:
            return False
        # Surrogates can spell out a UTF-8 name, which rules would then fail to recognise.
        return os.fsdecode(raw) == path and max(map(len, raw.split(b"/"))) <= _MAX_NAME_BYTES


def _parse(shape: type[_SomeReply], message: bytes) -> tuple[_SomeReply, memoryview]:
    try:
        header, data = unpack(message)
        reply = shape.model_validate(header)
    except ValueError:
        raise _nonsense() from None
    if reply.largest:
        folders = ", ".join(f"{_quoted(path)} ({count:,})" for path, count in reply.largest)
        raise Overfull(
            f"The sandbox's copy has more files than sandbox.max_files allows. The largest "
            f"folders are {folders}. Remove some, or keep them in /tmp or under sandbox.mounts."
        )
    if reply.errno in (errno.ENOSPC, errno.EDQUOT):
        raise CopyFailed("The disk that holds the sandbox's copy is full.")
    if reply.error is not None:
        raise CopyFailed(f"The sandbox's copy could not be synced: {_quoted(reply.error)}.")
    return reply, data


_Step = tuple[str, str, str, int, int, int, int]


def _batches(writes: Iterable[Write]) -> Iterator[tuple[list[_Step], list[bytes]]]:
    steps: list[_Step] = []
    data: list[bytes] = []
    paths_size = data_size = 0
    for write in writes:
        expected, offset = ANY if write.expected is None else write.expected.hex(), 0
        for piece, last in _cut(write.content):
            action = write.action if last else "piece"
            steps.append(
                (action, write.path, expected, write.mode, write.mtime_ns, offset, len(piece))
            )
            data.append(piece)
            offset += len(piece)
            paths_size, data_size = paths_size + len(write.path) + PER_PATH, data_size + len(piece)
            if paths_size >= PATHS_SIZE or data_size >= DATA_SIZE:
                yield steps, data
                steps, data, paths_size, data_size = [], [], 0, 0
    if steps:
        yield steps, data


def _cut(content: bytes | Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Pieces that each fit a batch, and whether each is the last."""
    held = b""
    for whole in [content] if isinstance(content, bytes) else content:
        for start in range(0, len(whole), DATA_SIZE):
            if held:
                yield held, False
            held = whole[start : start + DATA_SIZE]
    yield held, True


def _by_size(paths: Iterable[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for path in paths:
        batch.append(path)
        size += len(path) + PER_PATH
        if size >= PATHS_SIZE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _nonsense() -> Nonsense:
    return Nonsense("The sandbox's runner sent a reply about its files that makes no sense.")


def _quoted(text: str) -> str:
    return visible(shorten(text, 200))
