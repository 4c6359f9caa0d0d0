"""The half of a session's copy that stays in its keeper. It blocks, one step at a time."""

import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import structlog

from gateway.core.binding import FileState
from gateway.core.changes import Snapshot
from gateway.core.copies import Labels
from gateway.core.effects import CopyProgress
from gateway.core.errors import CallgateError, Unavailable
from gateway.core.keepers import Callback
from gateway.core.requirements import Requirement
from gateway.core.sessions import Workspace
from gateway.core.trials import NeedsFullRun
from gateway.host.system import boot_id, release_memory
from gateway.sandboxes.git.places import Place
from gateway.sandboxes.sync import wording
from gateway.sandboxes.sync.folders import CopyFolder, inheritance_key
from gateway.sandboxes.sync.guards import Guards, Window
from gateway.sandboxes.sync.labelling import joined
from gateway.sandboxes.sync.marks import mark_trial, read_marks
from gateway.sandboxes.sync.memory import Memory, Table
from gateway.sandboxes.sync.reach import Reach, reach_of
from gateway.sandboxes.sync.remote_copy import Nonsense, Overfull
from gateway.sandboxes.sync.rules import Rules
from gateway.sandboxes.sync.site import TREES, Site
from gateway.sandboxes.sync.syncer import Scope, Take
from gateway.sandboxes.sync.withheld import states_in_base

Result = TypeVar("Result")
log = structlog.get_logger()
# Listing this many files frees tens of megabytes, which the allocator keeps unless it is told.
_LARGE_TREE = 20_000
_CLOCK_SAMPLES = 32


@dataclass(frozen=True, slots=True)
class Situation:
    """What the event loop knows as a step begins."""

    session_id: str
    workspace: Workspace
    # A call that may write is running, or was left running by an earlier gateway.
    running: bool
    writers: int
    # The copy may hold changes that have not been taken.
    unsettled: bool
    last_trial_wrote: Collection[str] | None
    # The gateway's time, if the keeper has a clock of its own.
    time_ns: int | None


@dataclass(frozen=True, slots=True)
class Status:
    """What the event loop may read of a copy between steps."""

    is_attached: bool = False
    has_changes: bool = True
    fixtures: frozenset[str] = frozenset()
    withheld: frozenset[str] = frozenset()
    labelled: Mapping[str, Labels] = field(default_factory=dict)
    labelled_in_git: Mapping[str, Labels] = field(default_factory=dict)
    progress: CopyProgress | None = None
    # Since the last status: what to tell the model, and whether guarded paths were put back.
    notices: tuple[str, ...] = ()
    restored: bool = False


class CopyWorker:
    """Each public method is work for `step`, unless it says that it is not."""

    rules: Rules
    _now: Situation

    def __init__(
        self, site: Site, folder: CopyFolder, exchange: Callback[bytes], is_stored: Callback[bool]
    ) -> None:
        """`exchange` is given a batch for the runner, and how far a large copy has got.

        `is_stored` says whether the database has the change set with that id.
        """
        self._is_stored = is_stored
        self._site, self._folder, self._exchange = site, folder, exchange
        self._trying = read_marks(folder).trying
        with ExitStack() as opened:
            self._memory = Memory(folder.memory)
            opened.callback(self._memory.close)
            self.syncer = site.syncer(self._send, self._memory)
            opened.pop_all()
        # What one reader of the copy keeps open between its steps, by a name of its choice.
        self.readers: dict[str, Any] = {}
        self._is_attached = self._restored = False
        self._checked_key: str | None = None
        self._notices: list[str] = []
        self._take: Take | None = None
        self._windows: dict[int, Window] = {}
        # How far this clock seemed ahead of the gateway's. Each includes a step's delay on its way,
        # which would hide a save made that soon after a call began. So the least counts.
        self._ahead_ns = deque[int](maxlen=_CLOCK_SAMPLES)

    def step(
        self, now: Situation, rules: Rules | None, work: Callable[..., Result], *args: Any
    ) -> tuple[Result, Status]:
        """`rules` are given only when they are new."""
        self._now, self.rules = now, rules or self.rules
        self._ahead_ns.append(time.time_ns() - now.time_ns if now.time_ns else 0)
        try:
            if not self._is_attached:
                self._attach()
            self._check_key()
            return work(self, *args), self.status()
        except Nonsense:
            self._folder.spoil()
            raise

    def status(self) -> Status:
        """It is no step."""
        syncer, entering = self.syncer, self.syncer.entering
        notices, self._notices = tuple(self._notices), []
        restored, self._restored = self._restored, False
        return Status(
            self._is_attached,
            not self._is_attached or syncer.has_changes,
            entering.visibility.fixtures,
            entering.withheld,
            syncer.labelling.lacking(entering.labelled),
            syncer.labelling.lacking(syncer.git.labelled),
            entering.meter.progress,
            notices,
            restored,
        )

    def close(self) -> None:
        """It is no step."""
        self.syncer.close()
        self._memory.close()
        TREES.close_unused()

    def update(self) -> None:
        # A call's changes may be taken after it has ended, and the next may begin during this step.
        if not self._now.unsettled:
            self.syncer.agreement.entered.drop_all()
        self.syncer.update(self.rules, during_call=self._now.unsettled)

    def admit(self, paths: Collection[str], met: Requirement) -> None:
        self._folder.spoil()
        self.syncer.admit(paths, met)
        self.syncer.update(self.rules, during_call=False)

    def label_for(self, files: Collection[str]) -> None:
        labelling = self.syncer.labelling
        labelling.give(joined(labelling.of(files).values()))

    def states_in_base(self, paths: Collection[str]) -> dict[str, FileState]:
        return states_in_base(self.syncer.view, paths)

    def reach(self) -> Reach:
        return reach_of(self.syncer, self.rules)

    def places(self) -> dict[str, Place]:
        return self.syncer.git.places()

    def is_busy(self) -> bool:
        return self.syncer.is_busy

    def count_files(self) -> int:
        return sum(tree.watch.count for tree in self.syncer.view.trees)

    def poll(self, everything: bool = False, to_read: str | None = None) -> bool:
        try:
            return self.syncer.poll(everything=everything, to_read=to_read)
        except CallgateError:
            self._folder.spoil()
            raise

    def recheck(self, files: int) -> None:
        """Looks again at some files of each side, in turn, for changes that raised no event."""
        self.syncer.recheck(files)
        self.update()
        self.poll()

    def seal(self) -> None:
        self.syncer.seal()

    def freeze(self, scope: Scope) -> Snapshot | None:
        if self._trying and not scope.trial:
            raise Unavailable("The copy holds the changes of a trial.")
        if scope.since:
            scope = replace(scope, since=scope.since + min(self._ahead_ns))
        self.poll(to_read=scope.only[0] if len(scope.only) == 1 else None)
        # Whichever command ends last takes what git is in the middle of.
        if not self.syncer.has_changes or (self._now.writers > 1 and self.syncer.is_busy):
            return None
        self._take = self.syncer.freeze(self.rules, scope)
        return self._take.snapshot if self._take else None

    def recorded(self, recorded: bool, if_stored: str | None = None) -> None:
        """It is no step, and raises nothing."""
        assert self._take
        try:
            self.syncer.recorded(self._take, recorded, if_stored)
        except OSError as error:  # At worst, a crash now has the same changes judged again.
            log.warning("copy.not_recorded", reason=error.strerror)

    def settle(self, landed: bool) -> None:
        take, self._take = self._take, None
        assert take
        if landed and take.paths.asked:
            self._folder.spoil()
        self.syncer.settle(self.rules, take, landed=landed)
        self.update()

    def open_window(self, key: int) -> set[str]:
        """For a hook's run. Returns the guarded paths that will not stay as the base has them."""
        window = self._windows[key] = Window()
        return self._guard(Guards.open, window)

    def close_window(self, key: int) -> set[str]:
        """Returns the guarded paths that were touched."""
        if key not in self._windows:
            raise Unavailable("The workspace's storage was lost while a hook ran.")
        return self._guard(Guards.close, self._windows[key])

    def drop_window(self, key: int) -> None:
        """It is no step."""
        if window := self._windows.pop(key, None):
            self.syncer.guards.windows.discard(window)

    def begin_trial(self, beside_jobs: bool) -> bool:
        """Returns whether the copy has a file under an ask rule."""
        if (has_asked := self.syncer.entering.has_asked) and beside_jobs:
            raise NeedsFullRun(wording.JOB_NEEDS_ASKED_FILE)
        try:
            mark_trial(self._folder, True)
        except OSError as error:
            raise Unavailable(f"The session's copy cannot be written: {error.strerror}.") from error
        self._trying = True
        return has_asked

    def hide_asked(self, hidden: bool) -> None:
        self.syncer.hide_asked(self.rules, hidden=hidden)

    def discard_trial(self, written: Collection[str] | None, beside_jobs: bool) -> None:
        # A change that is found later would not be known to be this trial's.
        self.poll(everything=True)
        if self.syncer.discard(written) and beside_jobs:
            self._notices.append(wording.TRIAL_TAKEN_BACK)
        self.hide_asked(False)

    def end_trial(self) -> None:
        """It is no step, and raises nothing."""
        self._trying = False
        try:
            mark_trial(self._folder, False)
        except OSError as error:  # At worst, a crash now drops the changes that were not taken.
            log.warning("copy.not_recorded", reason=error.strerror)

    def _send(self, message: bytes) -> Future[bytes]:
        return self._exchange.start(message, self.syncer.entering.meter.progress)

    def _attach(self) -> None:
        syncer, rules, now = self.syncer, self.rules, self._now
        facts: Table[str] = self._memory.table("facts")
        inherited = facts.get("session") != now.session_id
        if inherited:
            self._memory.table("admitted").drop_all()
            self._memory.table("met").drop_all()
        written, emptied = now.last_trial_wrote, False
        # After a restart of either machine, a file that was never flushed may be empty or short.
        boots = {"boot": boot_id(), "sandbox_boot": syncer.sandbox_boot().strip()}
        rebooted = any(
            boot and facts.get(name, boot).strip() != boot for name, boot in boots.items()
        )
        reset = inherited or rebooted or (self._trying and written is None)
        syncer.labelling.unused = inherited
        syncer.resolve_doubt(self._is_stored)
        try:
            if syncer.attach(rules, reset=reset, inherited=inherited, settled=not now.unsettled):
                emptied = reset = True
                self._notices += () if inherited else [wording.made_afresh(wording.FILES_LOST)]
        except Overfull as error:  # No command could run to remove them, and they cannot land.
            syncer.attach(rules, reset=True, inherited=True, emptied=(emptied := True))
            self._notices += () if inherited else [wording.made_afresh(error.detail)]
        may_cost_a_job = self._trying and (reset or syncer.discard(written))
        self._check_key()
        if facts.get("rules", rules.key) != rules.key:
            syncer.entering.seeder.withdraw(rules)
        syncer.update(rules, during_call=not inherited and now.running)
        if inherited or emptied:
            self._notices += syncer.seed(rules)
        for name, value in {"session": now.session_id, "rules": rules.key, **boots}.items():
            facts.put(name, value)
        self._memory.save()
        if self._trying:
            self._notices += [wording.TRIAL_TAKEN_BACK] if may_cost_a_job and not inherited else ()
            self.end_trial()
        self._is_attached, syncer.labelling.unused = True, False
        if len(syncer.agreement) > _LARGE_TREE:
            release_memory()

    def _check_key(self) -> None:
        if (key := self.rules.key) == self._checked_key:
            return
        if self._folder.key() != inheritance_key(self._now.workspace, self._site.bases, key):
            self._folder.spoil()
        self._checked_key = key

    def _guard(
        self, step: Callable[[Guards, Window, Callable[[], None]], None], window: Window
    ) -> set[str]:
        guards = self.syncer.guards
        if self.rules is not self.syncer.entering.rules:
            self.update()
        step(guards, window, self.update)
        restored, guards.restored = guards.restored, set()
        if restored:
            self._restored = True
            self._notices += wording.restored(restored)
        return set(window.touched)
