"""Keeps a trial's changes in the copy from outliving it, unless they are taken to be judged."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager

import structlog

from gateway.core.copies import WroteOnly
from gateway.core.trials import NeedsFullRun
from gateway.sandboxes.channel import Runner
from gateway.sandboxes.sync import wording
from gateway.sandboxes.sync.worker import CopyWorker

log = structlog.get_logger()


class Trials:
    """The mark is on disk while a trial runs. A gateway that finds it takes the trial back."""

    def __init__(
        self, runner: Runner, locked: Callable[..., Awaitable[None]], tell: Callable[..., None]
    ) -> None:
        """`locked` and `tell` are those of the copy."""
        self.active = False
        self._runner = runner
        self._locked = locked
        self._tell = tell
        self._writers_at_end: int | None = None

    @property
    def wrote_last(self) -> bool:
        return self._writers_at_end == self._runner.writers_begun

    @asynccontextmanager
    async def during_one(self, *, beside_jobs: bool, has_asked: bool) -> AsyncIterator[WroteOnly]:
        """`has_asked` says that the copy has a file under an ask rule."""
        if has_asked and beside_jobs:
            raise NeedsFullRun(wording.JOB_NEEDS_ASKED_FILE)
        written: list[Collection[str] | None] = [None]
        await self._locked(CopyWorker.begin_trial)
        self.active = True
        try:
            if has_asked:
                await self._locked(CopyWorker.hide_asked, True)
            yield written.append
        except Exception:
            await self._end(CopyWorker.discard_trial, written[-1], beside_jobs)
            raise
        else:
            await self._end(CopyWorker.hide_asked if has_asked else None, False)
        finally:
            # If the task was cancelled, the gateway is stopping, and the mark stays.
            self.active, self._writers_at_end = False, self._runner.writers_begun

    async def _end(self, step: Callable[..., None] | None, *args: object) -> None:
        try:
            if step:
                await self._locked(step, *args)
            self._tell(CopyWorker.end_trial)
        except Exception as error:
            log.warning("copy.trial_not_reverted", runner_id=self._runner.runner_id, error=error)
            self._runner.give_up("The changes of a trial could not be taken back.")
