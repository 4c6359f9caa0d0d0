"""A session's copy as the rest of the gateway sees it: a `Copy`."""

import asyncio
import ctypes
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import structlog

from gateway.core.binding import FileState
from gateway.core.changes import Snapshot
from gateway.core.copies import EntryRules, Labels, WroteOnly
from gateway.core.effects import CopyProgress
from gateway.core.errors import CallgateError, Unavailable
from gateway.core.hook_runs import HookExit, HookRun
from gateway.core.requirements import ANY_APPROVER, Requirement
from gateway.core.sessions import Session
from gateway.sandboxes.channel import Runner
from gateway.sandboxes.sync import wording
from gateway.sandboxes.sync.activity import Activity
from gateway.sandboxes.sync.base_tree import Base
from gateway.sandboxes.sync.entering import CopySettings
from gateway.sandboxes.sync.folders import CopyFolder, inheritance_key
from gateway.sandboxes.sync.guards import Guards, Window
from gateway.sandboxes.sync.labelling import joined
from gateway.sandboxes.sync.memory import Memory, Table
from gateway.sandboxes.sync.remote_copy import Nonsense, Overfull
from gateway.sandboxes.sync.rules import Rules
from gateway.sandboxes.sync.syncer import Scope, Syncer, Take
from gateway.sandboxes.sync.threads import Result, SyncDeps, rules_for_threads
from gateway.sandboxes.sync.trials import Trials
from gateway.sandboxes.sync.withheld import states_in_base

log = structlog.get_logger()
_GuardStep = Callable[[Guards, Window, Callable[[], None]], None]
# Listing this many files frees tens of megabytes, which glibc keeps unless it is told.
_LARGE_TREE = 20_000
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class _Taken:
    def __init__(self, syncer: Syncer, take: Take) -> None:
        self.snapshot: Snapshot = take.snapshot
        self.state: Literal["frozen", "recorded", "landed", "left"] = "frozen"
        self._record = partial(syncer.recorded, take)

    def recorded(self) -> None:
        self._become("recorded")

    def landed(self) -> None:
        self.state = "landed"

    def leave(self) -> None:
        self._become("left")

    def _become(self, state: Literal["recorded", "left"]) -> None:
        self.state = state
        try:
            self._record(state == "recorded")
        except OSError as error:  # At worst, a crash now has the same changes judged again.
            log.warning("copy.not_recorded", reason=error.strerror)


class SessionCopy:
    """Implements `Copy`, for as long as one runner is attached."""

    def __init__(
        self,
        deps: SyncDeps,
        session: Callable[[], Session],
        runner: Runner,
        bases: tuple[Base, ...],
        folder: CopyFolder,
        settings: CopySettings,
        activity: Activity,
        after: Awaitable[object] | None,
    ) -> None:
        """`after` ends when the session's previous `SessionCopy` has closed."""
        self.runner = runner
        self.activity = activity
        # What the model has not yet been told.
        self.notices: list[str] = []
        self.syncer: Syncer | None = None
        self._deps = deps
        self._session = session
        self.bases = bases
        self._folder = folder
        self._settings = settings
        self._after = after
        self._memory: Memory | None = None
        self.is_attached = self._closed = False
        self._trials = Trials(runner, activity.marks, self.locked, self._list, self.notices.append)
        self._rules: tuple[EntryRules, Rules] | None = None
        self._checked_key: str | None = None
        self._lock = asyncio.Lock()
        self._taker: asyncio.Task[Any] | None = None
        self._loop = asyncio.get_running_loop()

    @property
    def changed(self) -> bool:
        return self.runner.unlisted or self._lock.locked() or self.has_changes

    @property
    def has_changes(self) -> bool:
        return not self.is_attached or (self.syncer is not None and self.syncer.has_changes)

    @property
    def a_trial_wrote_last(self) -> bool:
        return self._trials.wrote_last

    @property
    def fixtures(self) -> frozenset[str]:
        return self.syncer.entering.visibility.fixtures if self.syncer else frozenset()

    @property
    def withheld(self) -> frozenset[str]:
        return self.syncer.entering.withheld if self.syncer else frozenset()

    @property
    def labelled(self) -> Mapping[str, Labels]:
        return self.syncer.labelling.lacking(self.syncer.entering.labelled) if self.syncer else {}

    @property
    def labelled_in_git(self) -> Mapping[str, Labels]:
        return self.syncer.labelling.lacking(self.syncer.git.labelled) if self.syncer else {}

    @property
    def progress(self) -> CopyProgress | None:
        return self.syncer.entering.meter.progress if self.syncer else None

    def running(self, *, writes: bool) -> AbstractContextManager[int]:
        return self.activity.running(writes=writes)

    def edited(self, path: str) -> None:
        if self.syncer:
            self.syncer.scratch_notes.edited(path)

    def take_notices(self) -> list[str]:
        notices = self.notices.copy()
        del self.notices[: len(notices)]
        return notices + self.syncer.scratch_notes.take() if self.syncer else notices

    async def update(self) -> None:
        """Brings in the user's edits. With none, it does not leave the event loop."""
        if self._taker is asyncio.current_task():
            return
        if self._lock.locked():  # Most often the last change set is settling, and that is all.
            async with self._lock:
                pass
        rules, syncer = await self._current_rules(), self.syncer
        current = self.is_attached and syncer and syncer.entering.rules is rules
        if not (current and syncer) or self._lock.locked() or syncer.entering.pending:
            await asyncio.shield(self._deps.spawn(self.locked(self._update)))

    async def admit(self, paths: Collection[str], met: Requirement = ANY_APPROVER) -> None:
        def admit(syncer: Syncer, rules: Rules) -> None:
            self._folder.spoil()
            syncer.admit(paths, met)
            syncer.update(rules, during_call=False)

        if paths:
            await self.locked(admit)
        elif self._rules and (self._rules[0].labels or self._rules[0].confidential):
            await self.update()

    async def label_for(self, files: Collection[str]) -> None:
        def label(syncer: Syncer, rules: Rules) -> None:
            syncer.labelling.give(joined(syncer.labelling.of(files).values()))

        if (await self._current_rules()).labels:
            await self.locked(label)

    async def inspect_withheld(self, paths: Collection[str]) -> dict[str, FileState]:
        if not (wanted := sorted(self.withheld.intersection(paths))):
            return {}
        return await self.locked(lambda syncer, _: states_in_base(syncer.view, wanted))

    async def alone_from_now(self, *, own_writes: int) -> Callable[[], bool]:
        runner = self.runner
        begun = runner.writers_begun + own_writes
        alone = not (runner.writers or await runner.background_processes())
        return lambda: alone and runner.writers_begun == begun

    async def run_hook(self, hook: HookRun) -> HookExit:
        runner, window = self.runner, Window()
        alone = await self.alone_from_now(own_writes=not hook.confine_to_reading)
        try:
            await self.locked(partial(self._guard, Guards.open, window))
            if window.touched:
                return HookExit(None, "", "", tampered=min(window.touched))
            ended = await runner.run_hook(hook)
            await self.locked(partial(self._guard, Guards.close, window))
        finally:
            if self.syncer:
                self.syncer.guards.windows.discard(window)
        # With nothing else running, whatever was touched was the hook's own work.
        if window.touched and not alone():
            return HookExit(None, "", "", tampered=min(window.touched))
        return ended

    async def poll(self) -> bool:
        """Lists the copy's changes, and returns whether there were new ones."""
        return await self.locked(lambda syncer, rules: self._list(syncer))

    async def recheck(self, files: int) -> None:
        """Looks again at some files of each side, in turn, for changes that raised no event."""

        def recheck(syncer: Syncer, rules: Rules) -> None:
            syncer.recheck(files)
            self._update(syncer, rules)
            self._list(syncer)

        await self.locked(recheck)

    async def last_look(self) -> None:
        """For a session that is ending: kills its processes, and lists the whole copy."""
        await self.runner.end_processes("The session ended.")
        await self.locked(lambda syncer, rules: self._list(syncer, everything=True))

    async def seal(self) -> None:
        """Spares the session that inherits the copy from checking every file of it."""
        if self.is_attached:
            await self.runner.end_processes("The session ended.")
            await self.locked(lambda syncer, rules: syncer.seal())

    def trying(self, *, beside_jobs: bool) -> AbstractAsyncContextManager[WroteOnly]:
        has_asked = bool(self.syncer and self.syncer.entering.has_asked)
        return self._trials.during_one(beside_jobs=beside_jobs, has_asked=has_asked)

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
        scope = Scope(since, only, pre_judged, self._trials.active)
        await self._lock.acquire()
        self._taker, handed_over = asyncio.current_task(), False
        try:
            take = await self._work(partial(self._freeze, scope))
            taken = _Taken(self.syncer, take) if take and self.syncer else None
            try:
                yield taken
                if taken and taken.state == "frozen" and not taken.snapshot.changes:
                    taken.state = "recorded"
            finally:
                if take and taken and taken.state in ("recorded", "landed"):
                    # The call need not wait for this, since the next one waits for the lock.
                    self._deps.spawn(self._settle(take, landed=taken.state == "landed"))
                    handed_over = True
        finally:
            self._taker = None
            if not handed_over:
                self._lock.release()

    async def locked(self, work: Callable[[Syncer, Rules], Result]) -> Result:
        async with self._lock:
            return await self._work(work)

    async def aclose(self) -> None:
        if self._after:
            await self._after
        async with self._lock:
            self._closed = True
            syncer, self.syncer = self.syncer, None
            for each in (syncer, self._memory):
                if each:
                    await self._deps.run(each.close)
            self._memory = None

    async def _current_rules(self) -> Rules:
        rules = await self._deps.rules.entry_rules(self._session())
        if self._rules is None or self._rules[0] is not rules:
            self._rules = rules, rules_for_threads(rules, self._label)
        return self._rules[1]

    async def _label(self, labels: Labels) -> bool:
        if given := await self._deps.rules.label(self._session(), labels):
            await asyncio.to_thread(self._folder.spoil)
        return given

    async def _work(self, work: Callable[[Syncer, Rules], Result]) -> Result:
        if self._after:
            await asyncio.shield(self._after)
            self._after = None
        if self._closed:
            raise Unavailable("The sandbox was stopped.")
        rules = await self._current_rules()
        return await self._run(lambda: work(self._attach(rules), rules))

    async def _run(self, work: Callable[[], Result]) -> Result:
        try:
            return await self._deps.run(work, self.runner.aclose)
        except Nonsense as error:
            self._folder.spoil()
            self.runner.give_up(error.detail)
            raise

    async def _settle(self, take: Take, *, landed: bool) -> None:
        def settle(syncer: Syncer, rules: Rules) -> None:
            if landed and take.paths.asked:
                self._folder.spoil()
            syncer.settle(rules, take, landed=landed)
            self._update(syncer, rules)

        try:
            assert self.syncer and self._rules
            await self._run(partial(settle, self.syncer, self._rules[1]))
        except CallgateError as error:
            log.warning("copy.not_updated", session_id=self._session().id, reason=error.detail)
        finally:
            self._lock.release()

    # These run in a thread, with the lock held.

    def _attach(self, rules: Rules) -> Syncer:
        if self._memory is None:
            self._memory = Memory(self._folder.memory)
        if self.syncer is None:
            deps = self._deps
            exchange = partial(self._exchange, self.runner)
            self.syncer = Syncer(
                self.bases, deps.trees, exchange, self._memory, deps.contents, self._settings
            )
        if self.is_attached:
            self._check_key(rules)
            return self.syncer
        session, boot_id = self._session(), _BOOT_ID.read_text()
        facts: Table[str] = self._memory.table("facts")
        inherited = facts.get("session") != session.id
        if inherited:
            self._memory.table("admitted").drop_all()
            self._memory.table("met").drop_all()
        marks, written, emptied = self.activity.marks, self.runner.earlier_trial_wrote, False
        # After a restart of the machine, a file that was never flushed may be empty or cut short.
        reset = inherited or facts["boot"] != boot_id or (marks.trying and written is None)
        self.syncer.labelling.unused = inherited
        try:
            settled = not marks.unsettled
            if self.syncer.attach(rules, reset=reset, inherited=inherited, settled=settled):
                emptied = reset = True
                self.notices += () if inherited else [wording.made_afresh(wording.FILES_LOST)]
        except Overfull as error:  # No command could run to remove them, and they cannot land.
            self.syncer.attach(rules, reset=True, inherited=True, emptied=(emptied := True))
            self.notices += () if inherited else [wording.made_afresh(error.detail)]
        may_cost_a_job = marks.trying and (reset or self.syncer.discard(written))
        self._check_key(rules)
        if facts.get("rules", rules.key) != rules.key:
            self.syncer.entering.seeder.withdraw(rules)
        running = bool(self.activity.earlier_ns or self.activity.writers)
        self.syncer.update(rules, during_call=not inherited and running)
        if inherited or emptied:
            self.notices += self.syncer.seed(rules)
        for name, value in (("session", session.id), ("boot", boot_id), ("rules", rules.key)):
            facts.put(name, value)
        self._memory.save()
        if marks.trying:
            self.notices += [wording.TRIAL_TAKEN_BACK] if may_cost_a_job and not inherited else ()
            marks.set_trying(False)
        self.is_attached, self.syncer.labelling.unused = True, False
        if _malloc_trim and len(self.syncer.agreement) > _LARGE_TREE:
            _malloc_trim(0)
        return self.syncer

    def _exchange(self, runner: Runner, message: bytes) -> Future[bytes]:
        return asyncio.run_coroutine_threadsafe(runner.exchange(message), self._loop)

    def _check_key(self, rules: Rules) -> None:
        if rules.key == self._checked_key:
            return
        if self._folder.key() != inheritance_key(self._session().workspace, self.bases, rules.key):
            self._folder.spoil()
        self._checked_key = rules.key

    def _update(self, syncer: Syncer, rules: Rules) -> None:
        during_call = bool(self.activity.marks.began_ns)
        if not self.activity.marks.unsettled:  # A call's changes may be taken after it has ended.
            syncer.agreement.entered.drop_all()
        syncer.update(rules, during_call=during_call)

    def _guard(self, step: _GuardStep, window: Window, syncer: Syncer, rules: Rules) -> None:
        guards = syncer.guards
        if rules is not syncer.entering.rules:
            self._update(syncer, rules)
        step(guards, window, partial(self._update, syncer, rules))
        restored, guards.restored = guards.restored, set()
        if restored:
            self.runner.unlisted = True
            self.notices += [
                note for note in wording.restored(restored) if note not in self.notices
            ]

    def _list(
        self, syncer: Syncer, *, everything: bool = False, to_read: str | None = None
    ) -> bool:
        self.runner.unlisted = False
        try:
            return syncer.poll(everything=everything, to_read=to_read)
        except CallgateError:
            self.runner.unlisted = True
            self._folder.spoil()
            raise

    def _freeze(self, scope: Scope, syncer: Syncer, rules: Rules) -> Take | None:
        if self.activity.marks.trying and not scope.trial:
            raise Unavailable("The copy holds the changes of a trial.")
        self._list(syncer, to_read=scope.only[0] if len(scope.only) == 1 else None)
        # Whichever command ends last takes what git is in the middle of.
        if not syncer.has_changes or (self.activity.writers > 1 and syncer.is_busy):
            return None
        return syncer.freeze(rules, scope)
