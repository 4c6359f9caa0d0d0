"""Lands the changes that no call takes: a job's, an upload's, and a session's last."""

import asyncio
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial

from sqlalchemy import Connection, select

from gateway.calls.changes.claim import Claim, Landing
from gateway.calls.changes.journal import Journal
from gateway.calls.changes.landing import Lander
from gateway.calls.changes.record import ChangeRecord, Origin
from gateway.calls.record import AUTHORIZATION, authorization_in, may_write
from gateway.core.calls import CallStatus
from gateway.core.changes import Snapshot
from gateway.core.copies import Approved, Copy
from gateway.core.decisions import Authorization
from gateway.core.effects import Effects
from gateway.core.errors import Conflict, OutcomeUnknown, Unavailable
from gateway.core.requirements import ANY_APPROVER
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import Session
from gateway.core.values import new_id
from gateway.core.workspaces import Transfer
from gateway.policy.change_authorizer import approved_by
from gateway.sessions.registry import SessionRegistry
from gateway.store.tables import calls

# Shell text that may leave a process behind.
_DETACHES = re.compile(r"(?<![&>|<])&(?![&>])|\b(nohup|setsid|disown|coproc|tmux|screen)\b")
# How many of a session's calls are searched for the one that started a job.
_SEARCHED = 1000
_WAIT_FOR_CALL_S = 0.25
# Changes that had to stay in the copy are tried again this much later, at the soonest.
_RETRY_S = 5


@dataclass(frozen=True, slots=True)
class BackgroundChanges:
    journal: Journal
    lander: Lander
    sessions: SessionRegistry
    sandboxes: Sandboxes
    # The sessions with a task that lands their changes, and whether it must go round again.
    _due: dict[str, bool] = field(default_factory=dict)

    async def noticed(self, session: Session) -> None:
        """The listener for `Sandboxes.on_changes`."""
        if session.id not in self.sessions.open:
            return
        if session.id not in self._due:
            task = self.journal.tasks.spawn(session.id, self._land_while_due(session.id))
            task.add_done_callback(lambda _: task.cancelled() and self._due.pop(session.id, None))
        self._due[session.id] = True

    async def land_last(self, session: Session) -> None:
        """For a session that has ended. Whatever waits for approval is discarded.

        Raises a CallgateError if changes may still be in the copy.
        """
        await self.journal.tasks.finish(session.id)
        try:
            async with self.sandboxes.last_changes(session) as copy:
                if copy is not None and (left := (await self._land(session, copy)).left):
                    raise Unavailable(left)
        finally:
            self.journal.notes.take(session.id)

    async def land_earlier(self, session: Session, copy: Copy) -> bool:
        """So that they are not taken for part of what comes next. False if they had to stay."""
        if not copy.changed:
            return True
        landing = self.journal.tasks.spawn(session.id, self._land(session, copy))
        return (await asyncio.shield(landing)).left is None

    async def land_upload(
        self,
        session: Session,
        sender: Session,
        copy: Copy,
        transfer: Transfer,
        transfer_id: str,
        paths: Collection[str],
    ) -> None:
        """`paths` were judged as the upload's. Anything that changed beside them is judged now.

        So are they, if a job or a call could have altered them.
        """
        spawn = partial(self.journal.tasks.spawn, session.id)
        await self.land_earlier(session, copy)
        if not (await copy.alone_from_now(own_writes=0))():
            await copy.label_for(paths)
        alone = await copy.alone_from_now(own_writes=1)
        claim = Claim(
            Origin(sender, transfer_id=transfer_id, background=True),
            unjudged=lambda snapshot: _without(paths, snapshot) if alone() else snapshot,
            uploaded=frozenset(paths),
        )

        async def land(since: int) -> Landing:
            return await self._committed(await self.lander.land(copy, claim, since=since))

        with copy.running(writes=True) as since:
            await transfer.write()
            landing = await asyncio.shield(spawn(land(since)))
        if not alone():
            await copy.label_for(paths)
        if landing.left is not None:
            raise OutcomeUnknown(f"{landing.left} Send the archive again.")
        if landing.failed:
            why = landing.settled.why if landing.settled else " ".join(landing.notes)
            raise Conflict(f"Nothing was written: {why}")

    def await_answer(self, record: ChangeRecord) -> None:
        async def answered() -> None:
            stop = self.journal.tasks.stop_of(record.session_id)
            await self.journal.commit((await self.lander.asking.answered(record, stop)).entry)

        self.journal.in_hand.add(record.id)
        self.journal.tasks.spawn(record.session_id, answered())

    async def _land_while_due(self, session_id: str) -> None:
        stop = self.journal.tasks.stop_of(session_id)
        try:
            while self._due[session_id] and (session := self.sessions.open.get(session_id)):
                pause_s: float = _WAIT_FOR_CALL_S
                if not await self._a_call_will_take_them(session_id):
                    self._due[session_id] = False
                    async with self.sandboxes.use(session) as sandbox:
                        if not sandbox.copy or not (await self._land(session, sandbox.copy)).left:
                            continue
                    self._due[session_id], pause_s = True, _RETRY_S
                await _pause(stop, pause_s)
        finally:
            self._due.pop(session_id, None)

    async def _land(self, session: Session, copy: Copy) -> Landing:
        database = self.journal.ledger.database
        author = await database.read(partial(_likely_author, session.id))
        call_id, principal, allowed = author or (None, session.principal, None)
        origin = Origin(session.as_seen_by(principal), call_id, background=True)
        # A trial's change that raised no event is found only now, and still needs approval.
        approved = Approved(
            trial=allowed.trial if allowed and copy.a_trial_wrote_last else None,
            requirement=approved_by(allowed).requirement if allowed else ANY_APPROVER,
        )
        claim = Claim(origin, allowed.call if allowed else None, approved, self._hold)
        landing = await self._committed(await self.lander.land(copy, claim))
        if landing.settled and landing.settled.record.state == "pending":
            self.await_answer(landing.settled.record)
        for note in landing.notes:
            self.journal.notes.add(session.id, new_id("note"), note)
        return landing

    async def _hold(self, landing: Landing) -> Effects | None:
        assert landing.settled is not None
        return await self.journal.commit(landing.settled.entry)

    async def _committed(self, landing: Landing) -> Landing:
        if landing.settled and not landing.committed:
            await self.journal.commit(landing.settled.entry)
        return landing

    async def _a_call_will_take_them(self, session_id: str) -> bool:
        """The copy does not know of a call that is being collected, or that lost its sandbox."""
        running = select(*AUTHORIZATION).where(
            calls.c.status == CallStatus.RUNNING, calls.c.session_id == session_id
        )
        return await self.journal.ledger.database.read(
            lambda connection: any(
                may_write(authorization_in(connection, row))
                for row in connection.execute(running).all()
            )
        )


async def _pause(stop: asyncio.Event, seconds: float) -> None:
    try:
        await asyncio.wait_for(stop.wait(), seconds)
    except TimeoutError:
        return


def _likely_author(
    session_id: str, connection: Connection
) -> tuple[str, str, Authorization] | None:
    """The latest call that started a job or may have left a process, or else that could write.

    A trial leaves no job, and none was alive when a trial ran alone, so the search ends there.
    """
    ran = (
        select(calls.c.principal, *AUTHORIZATION)
        .where(calls.c.session_id == session_id, calls.c.runner_id.is_not(None))
        .order_by(calls.c.id.desc())
    )
    latest = None
    for query in (ran.where(calls.c.tool == "Bash").limit(_SEARCHED), ran.limit(20)):
        for row in connection.execute(query).all():
            allowed = authorization_in(connection, row)
            if not may_write(allowed):
                continue
            if allowed.trial:
                if allowed.trial.alone:
                    return latest or (row.id, row.principal, allowed)
                continue
            given = allowed.call.input
            if given.get("run_in_background") or _DETACHES.search(given.get("command", "")):
                return row.id, row.principal, allowed
            latest = latest or (row.id, row.principal, allowed)
        if latest:
            break
    return latest


def _without(uploaded: Collection[str], snapshot: Snapshot) -> Snapshot:
    """What the upload does not account for: its paths and their folders are left out."""
    known = set(uploaded)
    folders: set[str] = set()
    for path in uploaded:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    changes = snapshot.changes
    # The upload was judged by each path's own name, and as if it named a plain file.
    doubted = snapshot.over_hidden.union(snapshot.aliases)
    files = tuple(
        each
        for each in changes.files
        if each.path in doubted
        or (each.after and each.after.kind == "link")
        or not (
            each.path in known
            or (each.path in folders and each.after and each.after.kind == "folder")
        )
    )
    repositories = tuple(
        each for each in changes.repositories if f"{each.worktree}/.git" not in folders
    )
    return replace(snapshot, changes=replace(changes, files=files, repositories=repositories))
