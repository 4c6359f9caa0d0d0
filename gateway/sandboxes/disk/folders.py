"""Measures folders of this machine, without holding up the event loop."""

import asyncio
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gateway.core.errors import Unavailable
from gateway.sandboxes.disk import walking
from gateway.sandboxes.disk.measures import Amount, Usage

# A walk of more files goes to a process of its own, where it does not compete for the GIL.
_FEW_FILES = 2000


class Unreadable(Exception):
    """A sandbox has made a folder that the gateway's user cannot list."""


class FolderMeter:
    def __init__(self) -> None:
        # Large trees have a queue of their own, so that they delay no small one.
        self._threads = asyncio.Semaphore(2)
        self._processes = asyncio.Semaphore(4)

    async def usage(self, own: Sequence[Path], cloned: Sequence[Path], since_ns: int) -> Usage:
        """Raises Unreadable or Unavailable."""
        try:
            tally = await self._tally([*map(str, own)], [*map(str, cloned)], since_ns)
        except PermissionError:
            raise Unreadable from None
        except OSError as error:
            raise Unavailable(f"A session's files cannot be measured: {error.strerror}.") from error
        changed = Amount(tally.changed_bytes, tally.changed_files)
        return Usage(Amount(tally.bytes, tally.files), changed)

    async def _tally(self, own: list[str], cloned: list[str], since_ns: int) -> walking.Tally:
        with suppress(walking.TooMany):
            async with self._threads:
                return await asyncio.to_thread(walking.measure, own, cloned, since_ns, _FEW_FILES)
        async with self._processes:
            return await _in_a_process(json.dumps([own, cloned, since_ns]))


async def _in_a_process(arguments: str) -> walking.Tally:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-S", walking.__file__, arguments),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        output, _ = await process.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        raise
    if process.returncode == walking.UNREADABLE_EXIT:
        raise Unreadable
    if process.returncode:
        raise Unavailable(f"Measuring a session's files failed with code {process.returncode}.")
    return walking.Tally(*json.loads(output))
