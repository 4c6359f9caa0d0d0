"""The table of calls. Each change of status is a compare-and-swap, so none happens twice."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, select, update

from gateway.calls import events
from gateway.calls.idempotency import KEY_FIELD
from gateway.calls.record import CallRecord, column_of, cut_view
from gateway.core.calls import NEVER_RAN, OPEN, Call, CallStatus
from gateway.core.errors import Conflict, InvalidInput, NotFound
from gateway.core.identity import Principal
from gateway.core.values import Page
from gateway.sessions.ownership import owned_under
from gateway.store.database import AnyRow, Database
from gateway.store.large_values import Split
from gateway.store.paging import Window, made_by, matching, read_page
from gateway.store.statements import Prepared, insert_into
from gateway.store.tables import calls, sessions
from gateway.store.transaction import Transaction

# Signalled when a call starts or stops needing review. Each step also signals the call's id.
REVIEW_TOPIC = "reviews"

_STEP = Prepared(
    update(calls).where(
        calls.c.id == bindparam("call_id"),
        calls.c.status == bindparam("from_status"),
        calls.c.attempt == bindparam("from_attempt"),
        # A call may wait for approval twice: for its text, and then for its changes.
        calls.c.approval_id.is_not_distinct_from(bindparam("from_approval")),
    )
)
_NEW_COLUMNS = (
    *("id", "tenant", "principal", "session_id", "tool", "input"),
    *("key", "fingerprint", "status", "attempt", "created_at"),
)


class Superseded(Exception):
    """Something else moved the call on first, such as a cancel."""


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._claim = Prepared(
            insert_into(calls, database.dialect).on_conflict_do_nothing(
                index_elements=["key", "tenant", "holds_key"]
            )
        )

    async def claim(self, record: CallRecord) -> CallRecord:
        """Stores a new call and returns it, or returns the earlier call that holds its key.

        A record with a fingerprint and no key joins the same call, if that is open in its session.
        """

        def claim(transaction: Transaction) -> CallRecord:
            stored = self._insert_unless_held(transaction.connection, record)
            if stored.id == record.id:
                transaction.record(events.received(stored))
            else:
                transaction.record(events.replayed(stored, record.principal, record.session_id))
            return stored

        return await self._database.write(claim)

    def _insert_unless_held(self, connection: Connection, record: CallRecord) -> CallRecord:
        if record.fingerprint and not record.key and (twin := _open_twin(connection, record)):
            return twin
        row = {name: getattr(record, name) for name in _NEW_COLUMNS}
        split = Split.of(row | {"holds_key": True if record.key else None})
        while not self._claim.run(connection, split.columns):
            if holder := _holder_unless_released(connection, record):
                return holder
        split.save(connection, record.id)
        return replace(record, large=split.large) if split.large else record

    async def step(
        self, record: CallRecord, along: Callable[[Transaction, CallRecord], None], **changes: Any
    ) -> CallRecord:
        """Commits the changes together with what `along` adds. Raises Superseded."""
        condition = {
            "call_id": record.id,
            "from_status": record.status,
            "from_attempt": record.attempt,
            "from_approval": record.approval_id,
        }

        def step(transaction: Transaction) -> CallRecord | None:
            columns = {column_of(field): value for field, value in changes.items()}
            if authorization := changes.get("authorization"):
                columns["judgement"] = record.stored_form(authorization)
            split = Split.of(columns, record.large)
            if not _STEP.run(transaction.connection, {**condition, **split.columns}):
                return None
            split.save(transaction.connection, record.id)
            after = replace(record, **changes, large=split.large or None)
            along(transaction, after)
            transaction.signal(record.id)
            return after

        if (after := await self._database.write(step)) is None:
            raise Superseded(record.id)
        return after

    async def get(self, call_id: str, principal: Principal | None = None) -> CallRecord:
        return await self._database.read(
            lambda connection: CallRecord.from_row(connection, _row(connection, call_id, principal))
        )

    async def peek(self, call_id: str, principal: Principal | None = None) -> Call:
        """As a list shows it, so it is small whatever the call holds."""
        return await self._database.read(
            lambda connection: cut_view(_row(connection, call_id, principal))
        )

    async def hand_out_open(self, accept: Callable[[list[CallRecord]], None]) -> None:
        """Passes this gateway's open calls to `accept`.

        It goes through the writer, so the list is current when `accept` runs.
        """

        def find(transaction: Transaction) -> None:
            rows = transaction.connection.execute(
                select(calls)
                .join(sessions, sessions.c.id == calls.c.session_id)
                .where(calls.c.status.in_(OPEN), owned_under(transaction))
                .order_by(calls.c.id)
            )
            records = [CallRecord.from_row(transaction.connection, row) for row in rows.all()]
            transaction.after_commit(lambda: accept(records))

        await self._database.write(find)

    async def list(
        self,
        principal: Principal,
        window: Window,
        *,
        key: str | None = None,
        statuses: Collection[CallStatus] = (),
        session_id: str | None = None,
    ) -> Page[Call]:
        conditions = [made_by(principal, calls)]
        conditions += matching(calls, key=key, session_id=session_id)
        if statuses:
            conditions.append(calls.c.status.in_(statuses))
        return await read_page(self._database, calls, window, cut_view, *conditions)


def _row(connection: Connection, call_id: str, principal: Principal | None) -> AnyRow:
    visible: list[ColumnElement[bool]] = [] if principal is None else [made_by(principal, calls)]
    row = connection.execute(select(calls).where(calls.c.id == call_id, *visible)).first()
    if row is None:
        raise NotFound(f"There is no call {call_id}.")
    return row


def _open_twin(connection: Connection, record: CallRecord) -> CallRecord | None:
    """An identical call that is still open.

    Checking before inserting is no race, because one thread writes all of a session's calls.
    """
    query = select(calls).where(calls.c.status.in_(OPEN), calls.c.fingerprint == record.fingerprint)
    for row in connection.execute(query).all():
        if (row.session_id, row.principal) == (record.session_id, record.principal):
            return CallRecord.from_row(connection, row)
    return None


def _holder_unless_released(connection: Connection, record: CallRecord) -> CallRecord | None:
    """The sender's earlier call with this key, or None if the new call may take the key.

    A call that certainly never ran releases its key. So does a denied call, but only to another
    principal, whose rules may differ.
    """
    with_key = select(calls).where(calls.c.key == record.key, calls.c.tenant == record.tenant)
    row = connection.execute(with_key.where(calls.c.holds_key).with_for_update()).first()
    if row is None:
        return None
    holder = CallRecord.from_row(connection, row)
    if holder.principal != record.principal:
        own = with_key.where(calls.c.principal == record.principal).order_by(calls.c.id.desc())
        latest = connection.execute(own.limit(1)).first()
        if latest and not (earlier := CallRecord.from_row(connection, latest)).may_be_sent_again:
            return _same_call(earlier, record)
        # A second attempt means that the first may have run.
        if holder.status not in (*NEVER_RAN, CallStatus.DENIED) or holder.attempt > 1:
            raise Conflict(f"Another principal has used this {KEY_FIELD}. Nothing ran.")
    elif not _same_call(holder, record).may_be_sent_again:
        return holder
    connection.execute(update(calls).where(calls.c.id == row.id).values(holds_key=None))
    return None


def _same_call(earlier: CallRecord, record: CallRecord) -> CallRecord:
    if earlier.fingerprint != record.fingerprint:
        problem = f"{earlier.id} has used this key with another tool, input or workspace"
        raise InvalidInput(KEY_FIELD, problem, call_id=earlier.id)
    return earlier
