"""Approvals. Each leaves `pending` by a single conditional UPDATE, so a race has one winner."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, select, update

from gateway.calls.approvals.config import ApprovalsConfig
from gateway.calls.approvals.endorsements import (
    barred_in,
    endorse,
    endorsement_by,
    progress_of,
    shown_to,
)
from gateway.calls.approvals.grants import add_grant
from gateway.calls.approvals.question import Question
from gateway.calls.approvals.rows import approval_in
from gateway.calls.approvals.webhook.service import Webhook
from gateway.core.api_models import Answer, Approval, ApprovalStatus, Endorsement
from gateway.core.clock import Deadline
from gateway.core.errors import Conflict, NotFound
from gateway.core.events import Event
from gateway.core.grants import Grant
from gateway.core.identity import Principal
from gateway.core.network import NETWORK
from gateway.core.sessions import Session, ShellState
from gateway.core.values import JsonObject, MakeRoom, Page, new_id, now
from gateway.store.database import AnyRow, Database
from gateway.store.large_values import Split, whole_row
from gateway.store.paging import Window, matching, read_page, visible_to
from gateway.store.statements import insert_into
from gateway.store.tables import approvals
from gateway.store.transaction import Transaction

# Signalled when any approval is requested, endorsed or settled. The approval's id is signalled too.
QUEUE_TOPIC = "approvals"
# How many are read at a time, to find those that one approver can answer.
_SCANNED = 20
# Of a held request. Its query, headers and body may hold secrets.
_LOGGED = ("host", "port", "method", "path", "push")


async def _at_once(size: int) -> None:
    """For a caller inside the gateway, whose approvals are small."""


class Approvals:
    def __init__(self, database: Database, config: ApprovalsConfig, webhook: Webhook) -> None:
        self.webhook = webhook
        self._database = database
        self._timeout = timedelta(seconds=config.timeout_s)
        self._relays = config.trusted_relays

    def request(
        self,
        transaction: Transaction,
        approval_id: str,
        call_id: str,
        session: Session,
        question: Question,
    ) -> None:
        created_at, split = now(), Split.of({"question": question})
        row = transaction.connection.execute(
            insert_into(approvals, self._database.dialect)
            .on_conflict_do_nothing()
            .returning(approvals),
            {
                "id": approval_id,
                "tenant": session.tenant,
                "principal": session.principal,
                "session_id": session.id,
                "call_id": call_id,
                "status": ApprovalStatus.PENDING,
                **split.columns,
                "barred": barred_in(transaction, session.id, question.requirement),
                "shell": session.shell,
                "workspace_identity": session.workspace.identity,
                "created_at": created_at,
                "expires_at": created_at + self._timeout,
            },
        ).first()
        # It is there already after a commit that only seemed to fail.
        if row is not None:
            split.save(transaction.connection, call_id)
            self._announce(transaction, "approval.requested", row)

    async def get(
        self, principal: Principal, approval_id: str, make_room: MakeRoom = _at_once
    ) -> Approval:
        row = await self._row(approval_id, visible_to(principal, approvals))
        await make_room(_size_of(row))
        return shown_to(principal, self._relays, await self._whole(row))

    async def question(self, approval_id: str) -> Question:
        return Question.model_validate((await self._whole(await self._row(approval_id))).question)

    async def current(self, approval_id: str) -> Approval:
        """As a list shows it, so it may be cut."""
        return approval_in(await self._row(approval_id))

    async def list(
        self,
        principal: Principal,
        window: Window,
        status: ApprovalStatus,
        session_id: str | None,
        wait_s: float = 0,
        *,
        mine: bool = False,
    ) -> Page[Approval]:
        """With `mine`, only those to which the principal's `allow` would count."""
        filters = matching(approvals, status=status, session_id=session_id)
        filters.append(visible_to(principal, approvals))
        signals, deadline = self._database.signals, time.monotonic() + wait_s
        with signals.subscribe(QUEUE_TOPIC) as changes:
            while True:
                page = await self._page(principal, window, filters, mine=mine)
                remaining_s = deadline - time.monotonic()
                if page.items or remaining_s <= 0 or signals.closed:
                    return page
                await changes.wait(remaining_s)

    async def _page(
        self,
        principal: Principal,
        window: Window,
        filters: Sequence[ColumnElement[bool]],
        *,
        mine: bool,
    ) -> Page[Approval]:
        convert = partial(shown_to, principal, self._relays)
        if not mine:
            return await read_page(self._database, approvals, window, convert, *filters)
        found, scan = list[Approval](), replace(window, limit=max(window.limit + 1, _SCANNED))
        while True:
            page = await read_page(self._database, approvals, scan, convert, *filters)
            found += (each for each in page.items if each.may_allow)
            if len(found) > window.limit:
                return Page(items=found[: window.limit], next=found[window.limit - 1].id)
            if page.next is None:
                return Page(items=found)
            scan = replace(scan, after=page.next)

    async def answer(
        self, principal: Principal, approval_id: str, answer: Answer, make_room: MakeRoom = _at_once
    ) -> Approval:
        """A refusal settles it, and so does the `allow` that meets its requirement.

        Repeating an answer is harmless. Raises Forbidden for someone who may not answer, and
        Conflict if it was settled otherwise.
        """
        row = await self._row(approval_id, visible_to(principal, approvals))
        endorsement = endorsement_by(principal, answer, row, self._relays)
        await make_room(_size_of(row))
        rules = Question.model_validate((await self._whole(row)).question).granted_by(answer)
        status = ApprovalStatus.APPROVED if answer.verdict == "allow" else ApprovalStatus.DENIED

        def decide(transaction: Transaction) -> None:
            values = {"answer": answer, "decided_by": principal.name}
            allows = endorsement if status is ApprovalStatus.APPROVED else None
            if allows and not self._endorse(transaction, approval_id, allows, answer):
                return
            won = self._settle(transaction, approval_id, status, _in_time(), **values)
            if won and answer.scope != "once":
                grant = Grant(
                    id=new_id("grant"),
                    tenant=won.tenant,
                    scope=answer.scope,
                    session_id=won.session_id if answer.scope == "session" else None,
                    principal=won.principal if answer.scope == "session" else None,
                    workspace=won.workspace,
                    rules=rules,
                    granted_by=principal.name,
                    on_behalf_of=answer.on_behalf_of,
                    approval_id=approval_id,
                    created_at=now(),
                )
                add_grant(transaction, grant, row.workspace_identity)

        def decide_or_expire(transaction: Transaction) -> None:
            decide(transaction)
            # After a jump of the clock, this answer may be the first to find that time is up.
            self._settle(transaction, approval_id, ApprovalStatus.EXPIRED, ~_in_time())

        await self._database.write(decide_or_expire)
        settled = await self.get(principal, approval_id, make_room)
        if not (endorsement and _still_waits(settled)):
            _require_same_answer(settled, answer)
        return settled

    async def outcome(self, approval_id: str) -> tuple[Approval, ShellState]:
        """Waits until it is settled. Also returns the shell state that the call was judged in."""
        deadline = None
        with self._database.signals.subscribe(approval_id) as changes:
            while (row := await self._row(approval_id)).status == ApprovalStatus.PENDING:
                # A clock that has been set back since the request does not give it longer.
                left = row.expires_at - max(now(), row.created_at)
                deadline = deadline or Deadline(left.total_seconds())
                if not await changes.wait_until(deadline):
                    await self._database.write(
                        lambda change: self._settle(change, approval_id, ApprovalStatus.EXPIRED)
                    )
        return approval_in(await self._whole(row)), ShellState.model_validate(row.shell)

    def withdraw(self, transaction: Transaction, approval_id: str) -> None:
        self._settle(transaction, approval_id, ApprovalStatus.CANCELLED)

    async def _row(self, approval_id: str, *conditions: ColumnElement[bool]) -> AnyRow:
        query = select(approvals).where(approvals.c.id == approval_id, *conditions)
        row = await self._database.row(query)
        if row is None:
            raise NotFound(f"There is no approval {approval_id}.")
        return row

    async def _whole(self, row: AnyRow) -> AnyRow:
        if not row.large:
            return row
        return await self._database.read(lambda connection: _uncut(connection, row))

    def _endorse(
        self, transaction: Transaction, approval_id: str, endorsement: Endorsement, answer: Answer
    ) -> bool:
        """Adds one person's `allow`. True if that meets the requirement."""
        row = endorse(transaction, approval_id, endorsement)
        if row is None or approval_in(row).waiting_for is None:
            return row is not None
        details = {
            "person": endorsement.person,
            "groups": list(endorsement.groups),
            "on_behalf_of": answer.on_behalf_of,
            "answer_reason": answer.reason,
        }
        by = endorsement.relay or endorsement.person
        self._announce(transaction, "approval.endorsed", row, by, details)
        return False

    def _settle(
        self,
        transaction: Transaction,
        approval_id: str,
        status: ApprovalStatus,
        *conditions: ColumnElement[bool],
        **values: Any,
    ) -> Approval | None:
        """None if something else settled it first."""
        pending = approvals.c.status == ApprovalStatus.PENDING
        row = transaction.connection.execute(
            update(approvals)
            .where(approvals.c.id == approval_id, pending, *conditions)
            .values(status=status, decided_at=now(), **values)
            .returning(approvals)
        ).first()
        if row is None:
            return None
        name = "approval.decided" if row.answer else f"approval.{status}"
        return self._announce(transaction, name, row)

    def _announce(
        self,
        transaction: Transaction,
        name: str,
        row: AnyRow,
        by: str | None = None,
        more: JsonObject | None = None,
    ) -> Approval:
        # The log and the webhook redact before they cut, so they need the whole.
        approval = approval_in(_uncut(transaction.connection, row) if row.large else row)
        details = {
            "approval_id": approval.id,
            "tool": approval.tool,
            "reason": approval.reason,
            "expires_at": approval.expires_at.isoformat(),
            **(approval.answer.model_dump() if approval.answer else {}),
            **(progress_of(approval) if approval.requirement else {}),
            **(more or {}),
        }
        if approval.tool == NETWORK:
            details |= {name: approval.input[name] for name in _LOGGED if name in approval.input}
        transaction.record(
            Event(
                name,
                approval.tenant,
                approval.principal,
                approval.session_id,
                None if approval.call_id == approval.session_id else approval.call_id,
                by or approval.decided_by,
                details,
            )
        )
        self.webhook.tell_of_approval(transaction, name, approval)
        transaction.signal(approval.id, QUEUE_TOPIC)
        return approval


def _uncut(connection: Connection, row: AnyRow) -> AnyRow:
    return whole_row(connection, row, row.call_id)


def _in_time() -> ColumnElement[bool]:
    return approvals.c.expires_at > now()


def _size_of(row: AnyRow) -> int:
    return sum(each["bytes"] for each in (row.large or {}).values())


def _still_waits(approval: Approval) -> bool:
    return approval.status is ApprovalStatus.PENDING and approval.expires_at > now()


def _require_same_answer(approval: Approval, answer: Answer) -> None:
    first = approval.answer
    if first is None:
        # If it is still pending, it has expired and is about to be marked as expired.
        withdrawn = approval.status is ApprovalStatus.CANCELLED
        status = ApprovalStatus.CANCELLED if withdrawn else ApprovalStatus.EXPIRED
        detail = "The call was cancelled" if withdrawn else "The approval expired"
        effect = "Its changes were discarded." if approval.change_set_id else "Nothing ran."
        if approval.tool == NETWORK:
            detail = "The approval was withdrawn" if withdrawn else detail
            effect = "It let nothing through."
        raise Conflict(f"{detail} before this answer came. {effect}", approval_status=status)
    if (first.verdict, first.scope, first.wider) != (answer.verdict, answer.scope, answer.wider):
        raise Conflict(
            f"{approval.decided_by} has already answered {first.verdict} ({first.scope}).",
            approval_status=approval.status,
        )
