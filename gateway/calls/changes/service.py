"""The parts that land change sets, put together, and their recovery after a crash."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

import structlog
from sqlalchemy import select

from gateway.calls.approvals.service import Approvals
from gateway.calls.changes.asking import Asking
from gateway.calls.changes.background import BackgroundChanges
from gateway.calls.changes.counting import Counting
from gateway.calls.changes.journal import Journal
from gateway.calls.changes.landing import Lander
from gateway.calls.changes.ledger import ChangeLedger
from gateway.calls.changes.notes import UntoldNotes
from gateway.calls.changes.record import ChangeRecord
from gateway.calls.changes.tasks import ChangeTasks
from gateway.calls.history.recording import JudgementRecorder
from gateway.core.calls import CallStatus
from gateway.core.changes import NotApplied
from gateway.core.copies import ChangeJudge, EntrySource
from gateway.core.keepers import KeeperLost, Keepers
from gateway.core.sandbox import Sandboxes
from gateway.policy.authorizer import CallAuthorizer
from gateway.sessions.changes.apply import BaseWriter
from gateway.sessions.history.service import SessionHistories
from gateway.sessions.ownership import owned_under
from gateway.sessions.registry import SessionRegistry
from gateway.store.contents import ChangeStorage
from gateway.store.database import Database
from gateway.store.tables import calls, change_sets, sessions
from gateway.store.transaction import Transaction

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Changes:
    journal: Journal
    lander: Lander
    background: BackgroundChanges
    # By call: a set that recovery is still trying to apply.
    _retries: dict[str, asyncio.Task[None]] = field(default_factory=dict)

    @classmethod
    def assemble(
        cls,
        database: Database,
        storage: ChangeStorage,
        keepers: Keepers,
        registry: SessionRegistry,
        sandboxes: Sandboxes,
        approvals: Approvals,
        authorizer: CallAuthorizer,
        judge: ChangeJudge,
        entry: EntrySource,
        until_owner: Callable[[], Awaitable[None]],
        histories: SessionHistories,
        judgements: JudgementRecorder,
    ) -> "Changes":
        ledger, writer = ChangeLedger(database), BaseWriter(storage)
        tasks, counting = ChangeTasks(), Counting(histories)
        journal = Journal(
            ledger,
            storage,
            keepers,
            writer,
            tasks,
            UntoldNotes(),
            until_owner,
            counting,
            judgements,
        )
        asking = Asking(journal, approvals, registry, judge, entry, authorizer)
        lander = Lander(journal, asking, judge)
        return cls(journal, lander, BackgroundChanges(journal, lander, registry, sandboxes))

    async def finish_applying(self) -> None:
        """Finishes or rolls back what an earlier gateway was applying. Do it before its sandboxes
        are adopted, so that no copy is compared with a half-written base.
        """
        await self.journal.ledger.continue_order()
        for record in await self._unattended("applying"):
            try:
                settled = await self.journal.apply(record, insist=False)
            except KeeperLost:
                self._retry(record)
                continue
            except Exception:
                # One set must not keep the gateway from starting. The next start tries it again.
                log.exception("changes.not_recovered", change_set=record.id)
                self.journal.in_hand.add(record.id)
                continue
            if isinstance(settled.error, NotApplied) and settled.error.may_pass:
                self._retry(record)
            else:
                await self.journal.commit(settled.entry)

    async def resume(self) -> None:
        """Once the sessions are loaded: waits for background sets' answers, and recalls notes."""
        for record in await self._unattended("pending"):
            if record.background or not await self._holds_its_call(record):
                self.background.await_answer(record)
        notes, untold = self.journal.notes, change_sets.c.note.is_not(None)

        def recall(transaction: Transaction) -> None:
            rows = transaction.connection.execute(
                select(change_sets.c.session_id, change_sets.c.id, change_sets.c.note)
                .join(sessions, sessions.c.id == change_sets.c.session_id)
                .where(untold, change_sets.c.background, sessions.c.ended_at.is_(None))
                .where(owned_under(transaction))
                .order_by(change_sets.c.id)
            ).all()
            for row in rows:
                transaction.after_commit(partial(notes.add, *row))

        await self.journal.ledger.database.write(recall)

    async def until_recovered(self, call_id: str) -> None:
        if task := self._retries.get(call_id):
            await asyncio.wait([task])

    async def abandon_all(self) -> None:
        await self.journal.tasks.abandon_all()
        self.journal.in_hand.clear()
        self.journal.notes.clear()

    async def _holds_its_call(self, record: ChangeRecord) -> bool:
        """False if an internal error ended the call, which withdrew the approval."""
        waiting = calls.c.id == record.call_id, calls.c.status == CallStatus.PENDING_APPROVAL
        return (
            await self.journal.ledger.database.row(select(calls.c.id).where(*waiting)) is not None
        )

    async def _unattended(self, state: str) -> list[ChangeRecord]:
        """It goes through the writer, so that the list is ordered with this process's own sets."""
        in_hand, found = self.journal.in_hand, list[str]()

        def find(transaction: Transaction) -> None:
            ids = transaction.connection.scalars(
                select(change_sets.c.id)
                .join(sessions, sessions.c.id == change_sets.c.session_id)
                .where(change_sets.c.state == state, owned_under(transaction))
            ).all()
            transaction.after_commit(lambda: found.extend(set(ids) - in_hand))

        await self.journal.ledger.database.write(find)
        still = change_sets.c.id.in_(found), change_sets.c.state == state
        return await self.journal.ledger.find(*still) if found else []

    def _retry(self, record: ChangeRecord) -> None:
        journal, key = self.journal, record.call_id or record.id

        async def retry() -> None:
            settled = await journal.apply(record, until=journal.tasks.stop_of(record.session_id))
            await journal.commit(settled.entry)

        journal.in_hand.add(record.id)
        task = self._retries[key] = journal.tasks.spawn(record.session_id, retry())
        task.add_done_callback(lambda _: self._retries.pop(key, None))
