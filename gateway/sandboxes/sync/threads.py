"""Runs the sync, which blocks, in threads."""

import asyncio
import errno
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, TypeVar

from gateway.core.copies import EntryRules, EntrySource, Labels
from gateway.core.errors import Unavailable
from gateway.core.keepers import Callback
from gateway.core.sessions import Session
from gateway.sandboxes.sync.remote_copy import CopyFailed
from gateway.sandboxes.sync.rules import Rules

Result = TypeVar("Result")
_CANCELLED_WAIT_S = 10


@dataclass(frozen=True, slots=True)
class SyncDeps:
    """What all copies share."""

    rules: EntrySource
    threads: Executor
    spawn: Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]
    require_room: Callable[[Session, int], Awaitable[None]]
    # Whether the database has the change set with that id.
    is_stored: Callable[[str], Coroutine[Any, Any, bool]]

    async def run(
        self, work: Callable[[], Result], hurry: Callable[[], Awaitable[None]] | None = None
    ) -> Result:
        """A thread cannot be stopped, so a caller that is cancelled still waits for it.

        If that takes long, `hurry` makes what the thread is waiting for fail.
        """
        running = asyncio.get_running_loop().run_in_executor(self.threads, work)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            await asyncio.wait([running], timeout=_CANCELLED_WAIT_S)
            if hurry and not running.done():
                await hurry()
            await asyncio.wait([running])
            running.exception()
            raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise CopyFailed("The disk that holds the workspace is full.") from error
            raise Unavailable(f"The workspace could not be synced: {error.strerror}.") from error


def rules_for_threads(
    rules: EntryRules,
    give_labels: Callable[[Labels], Coroutine[Any, Any, bool]] | None = None,
    require_room: Callable[[int], Coroutine[Any, Any, None]] | None = None,
) -> Rules:
    return Rules(
        rules.key,
        Callback(rules.hidden),
        rules.guards,
        rules.hooks_need,
        Callback(rules.required),
        Callback(rules.labels.lacking) if rules.labels else None,
        rules.confidential,
        Callback(give_labels or _no_session),
        rules.ignores_case,
        Callback(require_room or _no_changes),
    )


async def _no_session(labels: Labels) -> bool:
    return False


async def _no_changes(size: int) -> None:
    raise Unavailable("The session has no sandbox.")
