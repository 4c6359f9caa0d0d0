"""A session's copy as the rest of the gateway sees it: a `Copy`. Its worker does what blocks."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    suppress,
)
from dataclasses import replace
from typing import Any, Concatenate, Literal

import structlog

from gateway.core.binding import FileState
from gateway.core.changes import Snapshot
from gateway.core.copies import EntryRules, Labels, WroteOnly
from gateway.core.effects import CopyProgress
from gateway.core.errors import CallgateError, NotFound, Unavailable
from gateway.core.hook_runs import HookExit, HookRun
from gateway.core.keepers import Arguments, Callback, Held, KeeperLost, Result
from gateway.core.requirements import ANY_APPROVER, Requirement
from gateway.core.sessions import Session
from gateway.sandboxes.channel import Runner
from gateway.sandboxes.sync.activity import Activity
from gateway.sandboxes.sync.remote_copy import Nonsense
from gateway.sandboxes.sync.rules import Rules
from gateway.sandboxes.sync.site import Site
from gateway.sandboxes.sync.syncer import Scope
from gateway.sandboxes.sync.threads import SyncDeps, rules_for_threads
from gateway.sandboxes.sync.trials import Trials
from gateway.sandboxes.sync.worker import CopyWorker, Situation, Status

log = structlog.get_logger()
# These steps list the copy's changes.
_LISTING = (CopyWorker.poll, CopyWorker.recheck, CopyWorker.freeze, CopyWorker.discard_trial)


class _Taken:
    def __init__(self, snapshot: Snapshot, tell: Callable[..., None]) -> None:
        self.snapshot = snapshot
        self.state: Literal["frozen", "recorded", "landed", "left"] = "frozen"
        self._tell = tell

    def recording(self, set_id: str) -> None:
        self._tell(CopyWorker.recorded, True, set_id)

    def recorded(self) -> None:
        self.state = "recorded"
        self._tell(CopyWorker.recorded, True)

    def landed(self) -> None:
        self.state = "landed"

    def leave(self) -> None:
        self.state = "left"
        self._tell(CopyWorker.recorded, False)


class SessionCopy:
    """Implements `Copy`, for as long as one runner is attached."""

    def __init__(
        self,
        deps: SyncDeps,
        session: Callable[[], Session],
        runner: Runner,
        site: Site,
        activity: Activity,
        after: Awaitable[object] | None,
    ) -> None:
        """`after` ends when the session's previous `SessionCopy` has closed."""
        self.runner = runner
        self.activity = activity
        self.keeper = activity.keeper
        self.site = site
        self.progress: CopyProgress | None = None
        self._deps = deps
        self._session = session
        self._after = after
        self._worker: Held[CopyWorker] | None = None
        self._status = Status()
        self._closed = False
        # What the model has not yet been told.
        self._notices: dict[str, None] = {}
        self._trials = Trials(runner, self.locked, self.tell)
        self._rules: tuple[EntryRules, Rules] | None = None
        # The rules that the worker has.
        self._sent: Rules | None = None
        self._lock = asyncio.Lock()
        self._taker: asyncio.Task[Any] | None = None
        self._windows = itertools.count()

    @property
    def is_attached(self) -> bool:
        return self._status.is_attached and not (self._worker and self._worker.lost)

    @property
    def changed(self) -> bool:
        return self.runner.unlisted or self._lock.locked() or self.has_changes

    @property
    def has_changes(self) -> bool:
        return not self.is_attached or self._status.has_changes

    @property
    def a_trial_wrote_last(self) -> bool:
        return self._trials.wrote_last

    @property
    def fixtures(self) -> frozenset[str]:
        return self._status.fixtures

    @property
    def withheld(self) -> frozenset[str]:
        return self._status.withheld

    @property
    def labelled(self) -> Mapping[str, Labels]:
        return self._status.labelled

    @property
    def labelled_in_git(self) -> Mapping[str, Labels]:
        return self._status.labelled_in_git

    def running(self, *, writes: bool, resumed: bool = False) -> AbstractContextManager[int]:
        return self.activity.running(writes=writes, resumed=resumed)

    def edited(self, path: str) -> None:
        # Only a bound workspace has folders that never land, and its keeper is the gateway.
        if here := self._here:
            here.syncer.scratch_notes.edited(path)

    def take_notices(self) -> list[str]:
        notices, self._notices = list(self._notices), {}
        return notices + here.syncer.scratch_notes.take() if (here := self._here) else notices

    async def update(self) -> None:
        """Brings in the user's edits. With none, and no other keeper, it stays on the loop."""
        if self._taker is asyncio.current_task():
            return
        if self._lock.locked():  # Most often the last change set is settling, and that is all.
            async with self._lock:
                pass
        rules, here = await self._current_rules(), self._here
        entering = here.syncer.entering if here and self.is_attached else None
        if not entering or entering.rules is not rules or self._lock.locked() or entering.pending:
            await asyncio.shield(self._deps.spawn(self._update()))

    async def admit(self, paths: Collection[str], met: Requirement = ANY_APPROVER) -> None:
        if paths:
            await self.locked(CopyWorker.admit, tuple(paths), met)
        elif self._rules and (self._rules[0].labels or self._rules[0].confidential):
            await self.update()

    async def label_for(self, files: Collection[str]) -> None:
        if (await self._current_rules()).labels:
            await self.locked(CopyWorker.label_for, frozenset(files))

    async def inspect_withheld(self, paths: Collection[str]) -> dict[str, FileState]:
        wanted = sorted(self.withheld.intersection(paths))
        return await self.locked(CopyWorker.states_in_base, wanted) if wanted else {}

    async def alone_from_now(self, *, own_writes: int) -> Callable[[], bool]:
        runner = self.runner
        begun = runner.writers_begun + own_writes
        alone = not (runner.writers or await runner.background_processes())
        return lambda: alone and runner.writers_begun == begun

    async def run_hook(self, hook: HookRun) -> HookExit:
        window = next(self._windows)
        alone = await self.alone_from_now(own_writes=not hook.confine_to_reading)
        try:
            if touched := await self.locked(CopyWorker.open_window, window):
                return HookExit(None, "", "", tampered=min(touched))
            ended = await self.runner.run_hook(hook)
            touched = await self.locked(CopyWorker.close_window, window)
        finally:
            self.tell(CopyWorker.drop_window, window)
        # With nothing else running, whatever was touched was the hook's own work.
        if touched and not alone():
            return HookExit(None, "", "", tampered=min(touched))
        return ended

    async def poll(self) -> bool:
        """Lists the copy's changes, and returns whether there were new ones."""
        return await self.locked(CopyWorker.poll)

    async def last_look(self) -> None:
        """For a session that is ending: kills its processes, and lists the whole copy."""
        await self.runner.end_processes("The session ended.")
        await self.locked(CopyWorker.poll, True)

    async def seal(self) -> None:
        """Spares the session that inherits the copy from checking every file of it."""
        if self.is_attached:
            await self.runner.end_processes("The session ended.")
            await self.locked(CopyWorker.seal)

    def trying(self, *, beside_jobs: bool) -> AbstractAsyncContextManager[WroteOnly]:
        return self._trials.during_one(beside_jobs=beside_jobs)

    @asynccontextmanager
    async def take(
        self,
        *,
        since: int | None = None,
        only: Sequence[str] = (),
        pre_judged: Collection[str] = (),
    ) -> AsyncIterator[_Taken | None]:
        since = self.activity.earlier_ns if since == 0 else since
        if not only:  # It also takes what the other running calls have written.
            since = min(filter(None, (since, *self.activity.writing_since)), default=since)
        scope = Scope(since, only, frozenset(pre_judged), self._trials.active)
        await self._lock.acquire()
        self._taker, handed_over = asyncio.current_task(), False
        try:
            snapshot = await self._work(CopyWorker.freeze, scope)
            taken = _Taken(snapshot, self.tell) if snapshot else None
            try:
                yield taken
                if taken and taken.state == "frozen" and not taken.snapshot.changes:
                    taken.state = "recorded"
            finally:
                if taken and taken.state in ("recorded", "landed"):
                    # The call need not wait for this, since the next one waits for the lock.
                    self._deps.spawn(self._settle(landed=taken.state == "landed"))
                    handed_over = True
        finally:
            self._taker = None
            if not handed_over:
                self._lock.release()

    async def locked(
        self,
        work: Callable[Concatenate[CopyWorker, Arguments], Result],
        *args: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Result:
        """Has the worker do a step, when no other is under way."""
        async with self._lock:
            return await self._work(work, *args)

    def tell(self, work: Callable[..., None], *args: object) -> None:
        if self._worker:
            self._worker.tell(work, *args)

    async def aclose(self) -> None:
        if self._after:
            await self._after
        async with self._lock:
            self._closed = True
            worker, self._worker = self._worker, None
            self._status, self.progress = Status(self._status.is_attached, has_changes=False), None
            if worker:
                with suppress(KeeperLost):
                    await self._deps.run(lambda: worker.run(CopyWorker.close))
                worker.release()

    @property
    def _here(self) -> CopyWorker | None:
        return self._worker.here if self._worker else None

    async def _update(self) -> None:
        had_worker = self.is_attached
        try:
            await self.locked(CopyWorker.update)
        except KeeperLost:
            if not had_worker:
                raise
            # A connection that broke while it was idle shows only when it is used.
            await self.locked(CopyWorker.update)

    async def _current_rules(self) -> Rules:
        rules = await self._deps.rules.entry_rules(self._session())
        if self._rules is None or self._rules[0] is not rules:
            self._rules = rules, rules_for_threads(rules, self._label, self._require_room)
        return self._rules[1]

    async def _require_room(self, size: int) -> None:
        await self._deps.require_room(self._session(), size)

    async def _label(self, labels: Labels) -> bool:
        if given := await self._deps.rules.label(self._session(), labels):
            await self._deps.run(lambda: self.keeper.run(self.activity.folder.spoil))
        return given

    async def _exchange(self, message: bytes, progress: CopyProgress | None) -> bytes:
        self.progress = progress
        return await self.runner.exchange(message)

    async def _work(self, work: Callable[..., Result], *args: object) -> Result:
        if self._after:
            await asyncio.shield(self._after)
            self._after = None
        if self._closed:
            raise Unavailable("The sandbox was stopped.")
        rules = await self._current_rules()
        if self._worker is None or self._worker.lost:
            await self._hire()
        return await self._step(rules, work, *args)

    async def _hire(self) -> None:
        """A new worker finds the copy as a new gateway would after a crash."""
        if self._worker and self._trials.active:  # It would take back a trial that is not over.
            self.runner.give_up("The workspace's storage was lost during a trial.")
            raise Unavailable("The workspace's storage was lost during a trial.")
        callbacks = Callback(self._exchange), Callback(self._deps.is_stored)

        def hire() -> None:
            self._worker = self.keeper.hold(CopyWorker, self.site, self.activity.folder, *callbacks)

        self._status, self._sent = replace(self._status, is_attached=False), None
        try:
            await self._deps.run(hire)
        except NotFound as error:
            raise Unavailable(error.detail) from error
        self.activity.write_marks()

    async def _step(self, rules: Rules, work: Callable[..., Result], *args: object) -> Result:
        worker, runner, activity, session = (
            self._worker,
            self.runner,
            self.activity,
            self._session(),
        )
        assert worker
        running = bool(activity.earlier_ns or activity.writers)
        now = Situation(
            session.id,
            session.workspace,
            running,
            activity.writers,
            activity.unsettled,
            self._trials.written,
            None if worker.here else time.time_ns(),
        )
        new, self._sent = None if rules is self._sent else rules, rules
        statuses: list[Status] = []

        def step() -> Result:
            try:
                result, status = worker.run(CopyWorker.step, now, new, work, *args)
            except Exception:
                with suppress(KeeperLost):
                    statuses.append(worker.run(CopyWorker.status))
                raise
            statuses.append(status)
            return result

        lists = work in _LISTING
        runner.unlisted &= not lists
        try:
            return await self._deps.run(step, runner.aclose)
        except Exception as error:
            runner.unlisted |= lists
            if isinstance(error, Nonsense):
                runner.give_up(error.detail)
            raise
        finally:
            for status in statuses:
                self._status, self.progress = status, status.progress
                self._notices |= dict.fromkeys(status.notices)
                runner.unlisted |= status.restored

    async def _settle(self, *, landed: bool) -> None:
        try:
            assert self._sent
            await self._step(self._sent, CopyWorker.settle, landed)
        except CallgateError as error:
            log.warning("copy.not_updated", session_id=self._session().id, reason=error.detail)
        finally:
            self._lock.release()
