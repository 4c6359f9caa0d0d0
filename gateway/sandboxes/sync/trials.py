"""Keeps a trial's changes in the copy from outliving it, unless they are taken to be judged."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from typing import Any

import structlog

from gateway.core.copies import WroteOnly
from gateway.sandboxes.channel import Runner
from gateway.sandboxes.sync.worker import CopyWorker

log = structlog.get_logger()


class Trials:
    """The mark is on disk while a trial runs. A gateway that finds it takes the trial back."""

    def __init__(
        self, runner: Runner, locked: Callable[..., Awaitable[Any]], tell: Callable[..., None]
    ) -> None:
        """`locked` and `tell` are those of the copy."""
        self.active = False
        # What the last trial wrote, which may be an earlier gateway's. None if it may be anything.
        self.written: Collection[str] | None = runner.earlier_trial_wrote
        self._runner = runner
        self._locked = locked
        self._tell = tell
        self._writers_at_end: int | None = None

    @property
    def wrote_last(self) -> bool:
        return self._writers_at_end == self._runner.writers_begun

    @asynccontextmanager
    async def during_one(self, *, beside_jobs: bool) -> AsyncIterator[WroteOnly]:
        has_asked = await self._locked(CopyWorker.begin_trial, beside_jobs)
        self.active, self.written = True, None
        try:
            if has_asked:
                await self._locked(CopyWorker.hide_asked, True)
            yield self._wrote_only
        except Exception:
            await self._end(CopyWorker.discard_trial, self.written, beside_jobs)
            raise
        else:
            await self._end(CopyWorker.hide_asked if has_asked else None, False)
        finally:
            # If the task was cancelled, the gateway is stopping, and the mark stays.
            self.active, self._writers_at_end = False, self._runner.writers_begun

    def _wrote_only(self, paths: Collection[str] | None) -> None:
        self.written = paths

    async def _end(self, step: Callable[..., None] | None, *args: object) -> None:
        try:
            if step:
                await self._locked(step, *args)
            self._tell(CopyWorker.end_trial)
        except Exception as error:
            log.warning("copy.trial_not_reverted", runner_id=self._runner.runner_id, error=error)
            self._runner.give_up("The changes of a trial could not be taken back.")
