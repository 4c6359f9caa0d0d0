"""The package's entry point: reads pushes off the event loop."""

import asyncio
import tempfile
import time
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO, cast
from weakref import WeakValueDictionary

from gateway.core.errors import CallgateError
from gateway.core.fair_share import Job, Slots, checkpoint
from gateway.core.keepers import Keeper, KeeperLost
from gateway.core.pushes import Push, PushedRef
from gateway.sandboxes.git.errors import Malformed, TooLarge
from gateway.sandboxes.git.objects import Budget
from gateway.sandboxes.git.places import Place
from gateway.sandboxes.keepers.local import LOCAL_KEEPERS
from gateway.sandboxes.pushes.commands import read_commands
from gateway.sandboxes.pushes.known_objects import KnownObjects
from gateway.sandboxes.pushes.reading import Reading
from gateway.sandboxes.pushes.remotes import names_for
from gateway.sandboxes.pushes.wording import describe
from gateway.sandboxes.sync.session_copy import SessionCopy
from gateway.sandboxes.sync.worker import CopyWorker

# A session's copy, while its sandbox runs.
CopyOf = Callable[[str], SessionCopy | None]

_THREADS = 64
_MAX_SECONDS = 600
# While a tenant's slow readers are all taken, a push is given this long in a quick one.
_QUICK_SECONDS = 5
_SLOW_READERS, _QUICK_READERS = 3, 3
# Git compresses only a body of under a megabyte.
_MAX_UNZIPPED_BYTES = 256 << 20
_PIECE = 1 << 18


@dataclass(frozen=True, slots=True)
class ReadPush:
    push: Push
    # Of the objects that it carries.
    digest: str
    # For an approver: a label and a text each.
    lines: list[tuple[str, str]]


class _TimedBudget(Budget):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.deadline = time.monotonic() + seconds

    def spend(self, size: int) -> None:
        checkpoint()
        if time.monotonic() > self.deadline:
            raise _OutOfTime
        super().spend(size)


class _OutOfTime(Exception):
    """Not a Malformed, which would pass for one missing object."""


class PushReader:
    def __init__(self, temporary_folder: Path) -> None:
        # Set once there are sandboxes, which start later than the proxy.
        self.copy_of: CopyOf = lambda session_id: None
        self._folder = temporary_folder
        self._threads = ThreadPoolExecutor(_THREADS, "push")
        self._slow, self._quick = Slots(_SLOW_READERS), Slots(_QUICK_READERS)
        self._turns = WeakValueDictionary[str, asyncio.Lock]()

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def keeper_of(self, session_id: str) -> Keeper:
        """Where its `places` are. With no copy it has none."""
        copy = self.copy_of(session_id)
        return copy.keeper if copy else LOCAL_KEEPERS

    async def places(self, session_id: str) -> Mapping[str, Place]:
        """By working tree, the base's repositories that the session's sandbox has."""
        if copy := self.copy_of(session_id):
            try:
                # Cancelling work on a copy would stop its runner.
                return await asyncio.shield(copy.locked(CopyWorker.places))
            except KeeperLost:  # The sandbox can still push, and rules need its remotes' names.
                raise
            except CallgateError:
                pass
        return {}

    async def read(
        self, tenant: str, session_id: str, remote: str, body: IO[bytes], *, zipped: bool
    ) -> ReadPush | None:
        """None if it updates no ref and carries nothing, as git's probe does. Raises Malformed."""
        within = partial(self._read, tenant, session_id, remote, body, zipped)
        # One at a time, so that one session cannot take all of its tenant's readers.
        async with self._turns.setdefault(session_id, asyncio.Lock()):
            if (slow := self._slow.of(tenant)).locked():
                with suppress(_OutOfTime):
                    async with self._quick.of(tenant):
                        return await within(_QUICK_SECONDS)
            try:
                async with slow:
                    return await within(_MAX_SECONDS)
            except _OutOfTime:
                raise TooLarge(f"it takes over {_MAX_SECONDS // 60} minutes to read") from None

    async def _read(
        self,
        tenant: str,
        session_id: str,
        remote: str,
        body: IO[bytes],
        zipped: bool,
        seconds: float,
    ) -> ReadPush | None:
        loop, keeper = asyncio.get_running_loop(), self.keeper_of(session_id)
        places = list((await self.places(session_id)).values())
        known = partial(KnownObjects, keeper, places, self.copy_of(session_id), loop)
        job, budget = Job(tenant), _TimedBudget(seconds)

        def work() -> ReadPush | None:
            with job.running(), ExitStack() as stack:
                file = cast(BinaryIO, body)
                file.seek(0)
                if zipped:
                    plain = stack.enter_context(tempfile.TemporaryFile(dir=self._folder))
                    file = _unzipped(file, plain)
                commands = read_commands(file)
                if not commands.updates:
                    if file.read(1):
                        raise Malformed("it has data but names no ref")
                    return None
                elsewhere = stack.enter_context(known(commands.id_size, budget))
                reading = Reading(commands, file, elsewhere, budget)
                return _summed_up(remote, keeper.run(names_for, remote, places), reading)

        working = loop.run_in_executor(self._threads, work)
        try:
            return await asyncio.shield(working)
        finally:
            # The caller is about to close the body.
            budget.deadline = 0
            job.abandon()
            await asyncio.gather(working, return_exceptions=True)


def _summed_up(remote: str, remote_names: tuple[str, ...], reading: Reading) -> ReadPush:
    refs = tuple(
        PushedRef(
            change.update.name,
            change.update.old.hex() if change.update.old else None,
            change.update.new.hex() if change.update.new else None,
            forced=change.nature in ("forced", "unproved"),
        )
        for change in reading.changes
    )
    push = Push(remote, refs, reading.commands.options, remote_names)
    return ReadPush(push, reading.digest, describe(remote, reading))


def _unzipped(zipped: BinaryIO, plain: BinaryIO) -> BinaryIO:
    """One gzip stream and nothing more, since servers differ on what may follow it."""
    stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
    with suppress(zlib.error):
        while not stream.eof:
            data = stream.unconsumed_tail or zipped.read(_PIECE)
            if not (plain.write(stream.decompress(data, _PIECE)) or data):
                break
            if plain.tell() > _MAX_UNZIPPED_BYTES:
                raise TooLarge(f"it is gzipped, and unpacks to over {_MAX_UNZIPPED_BYTES >> 20} MB")
    if not stream.eof or stream.unused_data or zipped.read(1):
        raise Malformed("its gzip encoding is damaged")
    plain.seek(0)
    return plain
