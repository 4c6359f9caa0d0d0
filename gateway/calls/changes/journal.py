"""Applies a change set at most once, whatever crashes.

Its row is committed as `applying` before the base is touched, and leaves that state only by a
compare-and-swap. The writer keeps its own journal until then, so applying again is harmless.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, TypeVar

from gateway.calls.changes import wording
from gateway.calls.changes.counting import Counting
from gateway.calls.changes.ledger import ChangeLedger
from gateway.calls.changes.notes import UntoldNotes
from gateway.calls.changes.record import ChangeRecord
from gateway.calls.changes.tasks import ChangeTasks, retrying
from gateway.calls.history.recording import JudgementRecorder
from gateway.core.changes import ChangedMeanwhile, NotApplied
from gateway.core.decisions import Decision, Stage
from gateway.core.effects import Effects
from gateway.core.errors import NotFound, Unavailable
from gateway.core.events import Event
from gateway.core.keepers import Arguments, KeeperLost, Keepers
from gateway.core.sessions import Workspace
from gateway.core.text import visible
from gateway.core.values import next_moment
from gateway.sessions.changes import events
from gateway.sessions.changes.apply import BaseWriter
from gateway.sessions.changes.diffs import effects_of
from gateway.sessions.ownership import require_owner
from gateway.store.contents import ChangeStorage
from gateway.store.transaction import Transaction

Value = TypeVar("Value")
# A write to the ledger, which may share another's commit. It returns the effects of the set's call.
Entry = Callable[[Transaction], Effects | None]
# How long a set that the copy no longer holds waits for a full disk or an outage to pass.
_PATIENCE_S = 3600
_RETRY_S = 1


@dataclass(frozen=True, slots=True)
class Settled:
    """A set's outcome, and the entry that records it."""

    record: ChangeRecord
    note: str | None
    entry: Entry
    # Why it was discarded.
    why: str | None = None
    # Why the base was not written, if that was tried.
    error: ChangedMeanwhile | NotApplied | None = None


@dataclass(frozen=True, slots=True)
class Journal:
    ledger: ChangeLedger
    storage: ChangeStorage
    keepers: Keepers
    writer: BaseWriter
    tasks: ChangeTasks
    notes: UntoldNotes
    until_owner: Callable[[], Awaitable[None]]
    counting: Counting
    judgements: JudgementRecorder
    # The open sets that this process is seeing to, which recovery leaves alone.
    in_hand: set[str] = field(default_factory=set)

    async def commit(self, entry: Entry) -> Effects | None:
        return await retrying(lambda: self.ledger.database.write(entry))

    async def at(
        self,
        workspace: Workspace,
        work: Callable[Arguments, Value],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Value:
        """For work that reads or writes the workspace's files, or the contents of its sets."""
        keeper = self.keepers.of(workspace)
        await keeper.wake()  # Or one keeper that cannot start could hold every tenant's threads.
        return await self.tasks.blocking(keeper.run, work, *args, **kwargs)

    async def opening(
        self, record: ChangeRecord, decision: Decision, why_discarded: str | None = None
    ) -> Settled:
        """The entry that stores a new set with its verdict."""

        def prepare() -> tuple[dict[str, Any], list[Event]]:
            changes, logged = record.changes, events.judged(record.actor, record.changes, decision)
            if record.review == "discarded":
                # It only puts a stage's files back. Its last event lists what was discarded.
                return {
                    "stored": record.kept.encode(),
                    "size": 0,
                    "effects": None,
                    "note": None,
                }, []
            if why_discarded is not None:
                logged += events.settled(record.actor, changes, "discarded", reason=why_discarded)
                note = wording.discarded(record, why_discarded)
            else:
                note = wording.waiting(record) if record.state == "pending" else None
            effects = effects_of(changes, "pending") if changes else None
            versions = (each for file in changes.files for each in (file.before, file.after))
            size = sum(each.size for each in versions if each)
            stored = record.kept.encode()
            return {"stored": stored, "size": size, "effects": effects, "note": note}, logged

        columns, logged = await self.tasks.computing(record.changes, prepare)
        files = await self._files_in(record) if record.state == "applying" else 0

        def entry(transaction: Transaction) -> Effects | None:
            require_owner(transaction, record.session_id)
            if self.ledger.insert(transaction.connection, record, **columns):
                transaction.events.extend(logged)
                self.counting.landing(transaction, record, files)
            if record.state != "discarded":
                transaction.after_commit(lambda: self.in_hand.add(record.id))
            if record.state == "applying":
                return None
            return self._announce(transaction, record, columns["note"])

        return Settled(record, columns["note"], entry, why_discarded)

    async def begin(self, record: ChangeRecord, decision: Decision) -> None:
        await self.commit((await self.opening(record, decision)).entry)

    async def begin_approved(
        self, record: ChangeRecord, decision: Decision, decided_by: str | None
    ) -> ChangeRecord:
        columns: dict[str, Any] = {"state": "applying", "applied_at": next_moment()}
        columns["decided_by"] = decided_by
        judged = partial(events.judged, record.actor, record.changes, decision)
        logged = await self.tasks.computing(record.changes, judged)
        files = await self._files_in(record)

        def entry(transaction: Transaction) -> None:
            require_owner(transaction, record.session_id)
            if self.ledger.move(transaction.connection, record.id, "pending", **columns):
                transaction.events.extend(logged)
                self.counting.landing(transaction, record, files)

        await self.commit(entry)
        return replace(record, **columns)

    async def apply(
        self, record: ChangeRecord, until: asyncio.Event | None = None, *, insist: bool = True
    ) -> Settled:
        """Writes the base; the caller commits the outcome.

        With `until`, a cause that may pass is waited out, unless that is set first. Only the keeper
        can tell what became of a set, so its loss is always waited out, or else raised.
        """

        async def write() -> None:
            bases = record.bases(self.storage.base_of)
            while True:
                await self.until_owner()
                try:
                    return await self.at(record.workspace, self.writer.apply, record.changes, bases)
                except NotFound as error:
                    raise NotApplied(error.detail) from error
                except KeeperLost:
                    if not insist:
                        raise
                await asyncio.sleep(_RETRY_S)

        try:
            if record.changes:
                await (write() if until is None else patiently(write, until))
        except (ChangedMeanwhile, NotApplied) as error:
            # Whoever approved it did not decide this.
            failed = replace(record, decided_by=None)
            return replace(await self.closing(failed, "discarded", error.detail), error=error)
        return await self.closing(record, "applied")

    async def closing(
        self,
        record: ChangeRecord,
        state: Literal["applied", "discarded"],
        why: str | None = None,
        *,
        silently: bool = False,
    ) -> Settled:
        """The entry that takes a set out of `pending` or `applying`."""
        marks = record.marks if state == "applied" and record.marks else {}

        def prepare() -> tuple[Sequence[Event], str | None]:
            if record.review == "discarded":
                return _discarding(record) if state == "applied" else ((), None)
            logged = events.settled(
                record.actor,
                record.changes,
                "staged" if state == "applied" and record.staging else state,
                decided_by=record.decided_by,
                reason=why and visible(why),
                undoes=[each for each, mark in marks.items() if mark == "undone"],
            )
            if state == "applied":
                return logged, None if record.review else wording.applied(record)
            return logged, None if silently else wording.discarded(record, why or "")

        logged, note = await self.tasks.computing(record.changes, prepare)
        failed = (record.state, state) == ("applying", "discarded")
        unwritten = await self._files_in(record) if failed else 0

        def entry(transaction: Transaction) -> Effects | None:
            connection = transaction.connection
            if self.ledger.move(connection, record.id, record.state, state=state, note=note):
                transaction.events.extend(logged)
                self.counting.not_written(transaction, record, unwritten)
                for set_id, mark in marks.items():
                    was: Any = "applied" if mark == "undone" else "undone"
                    self.ledger.move(connection, set_id, was, state=mark)
                for call_id in self.ledger.calls_of(connection, marks) if marks else ():
                    self.ledger.sum_up(connection, call_id)
                if state == "applied" and record.review:
                    self.ledger.advance(connection, record.kept.progress)
            transaction.after_commit(lambda: self._let_go(record))
            return self._announce(transaction, record, note)

        return Settled(replace(record, state=state), note, entry, why)

    async def _files_in(self, record: ChangeRecord) -> int:
        return len(await self.tasks.computing(record.changes, record.changes.listed))

    def _announce(
        self, transaction: Transaction, record: ChangeRecord, note: str | None
    ) -> Effects | None:
        if note and record.background:
            transaction.after_commit(lambda: self.notes.add(record.session_id, record.id, note))
        if record.call_id is None:
            return None
        return self.ledger.sum_up(transaction.connection, record.call_id)

    def _let_go(self, record: ChangeRecord) -> None:
        self.in_hand.discard(record.id)
        if record.state == "applying":
            keeper = self.keepers.of(record.workspace)
            # The threads have stopped if the gateway is stopping. A journal left over is harmless.
            with suppress(RuntimeError):
                self.tasks.threads.submit(keeper.run, self.writer.forget, record.id)


def _discarding(record: ChangeRecord) -> tuple[Sequence[Event], str | None]:
    """The events and the note for a set that has taken staged work back."""
    work, who = record.changes.inverse(record.id), record.decided_by
    reason = "the staged changes were discarded"
    logged = events.settled(
        record.actor, work, "discarded", decided_by=who, reason=reason, listing=True
    )
    git = [each.git_folder for each in work.repositories]
    if not (names := [*(each.path for each in work.listed()), *git]):
        return logged, None
    return logged, (
        f"{who} discarded your staged changes to {wording.some_of(names)}, which are back as they "
        "were. Read these again before you rely on them, and do not redo the changes unasked."
    )


def without_policy(verdict: Literal["allow", "deny"], reason: str) -> Decision:
    """For a set that the policy was not asked about."""
    stage = Stage.CONFIRMATION
    return Decision(verdict=verdict, stage=stage, reason=reason, policy_revision="", trace=())


async def patiently(attempt: Callable[[], Awaitable[Value]], until: asyncio.Event) -> Value:
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return await attempt()
        except (NotApplied, Unavailable) as error:
            lasting = isinstance(error, NotApplied) and not error.may_pass
            if lasting or until.is_set() or time.monotonic() > deadline:
                raise
        with suppress(TimeoutError):
            await asyncio.wait_for(until.wait(), _RETRY_S)
