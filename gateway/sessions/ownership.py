"""Which replica owns each session. SQLite has no leases: its one gateway owns every session."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import ColumnElement, func, or_, select, true, union, update

from gateway.core.calls import OPEN
from gateway.core.errors import Conflict
from gateway.core.identity import Principal
from gateway.store.database import Database
from gateway.store.paging import visible_to
from gateway.store.tables import calls, change_sets, leases, sessions
from gateway.store.transaction import Transaction

# Small, so that a dead replica's sessions are spread among the surviving replicas.
_TAKEN_AT_ONCE = 25
_IS_OPEN = sessions.c.ended_at.is_(None)
# A session that ended as its gateway died may have left calls to cancel, or changes to apply.
_NEEDS_OWNER = sessions.c.id.in_(
    union(
        select(sessions.c.id).where(_IS_OPEN),
        select(sessions.c.id).where(sessions.c.closing),
        select(calls.c.session_id).where(calls.c.status.in_(OPEN)),
        select(change_sets.c.session_id).where(change_sets.c.state.in_(("pending", "applying"))),
    )
)
_HAS_NO_OWNER = ~select(leases).where(leases.c.id == sessions.c.lease).exists()
_ORPHANS = select(sessions.c.id).where(_NEEDS_OWNER, _HAS_NO_OWNER).limit(_TAKEN_AT_ONCE)


@dataclass(frozen=True, slots=True)
class Owner:
    session_id: str
    lease: int | None
    # None from the owner's death until another replica takes the session over.
    url: str | None


def owned_under(transaction: Transaction) -> ColumnElement[bool]:
    """A database that was copied to SQLite may still name leases, which mean nothing there."""
    return true() if transaction.lease is None else sessions.c.lease == transaction.lease


def require_owner(transaction: Transaction, session_id: str) -> None:
    """Raises Conflict unless this replica may write the session's changes.

    It takes over an ended session that has no work left, so that an undo there is recovered too.
    """
    if transaction.lease is None:
        return
    connection, this = transaction.connection, sessions.c.id == session_id
    if connection.scalar(select(sessions.c.lease).where(this)) == transaction.lease:
        return
    free = or_(~_NEEDS_OWNER, sessions.c.lease == transaction.lease)
    if not connection.execute(
        update(sessions).where(this, free).values(lease=transaction.lease)
    ).rowcount:
        raise Conflict("Another replica is working on this session's changes. Try again.")


async def claim_orphans(database: Database) -> list[str]:
    """Puts some of the sessions that have no live owner under this replica's lease."""

    def claim(transaction: Transaction) -> list[str]:
        connection = transaction.connection
        ids = list(connection.scalars(_ORPHANS.with_for_update(of=sessions, skip_locked=True)))
        # Checks again: a new statement sees claims that committed while the SELECT was running.
        taking = (
            update(sessions)
            .where(sessions.c.id.in_(ids), _HAS_NO_OWNER)
            .values(lease=transaction.lease, epoch=sessions.c.epoch + 1)
        )
        return list(connection.scalars(taking.returning(sessions.c.id)))

    return await database.write(claim) if await database.row(_ORPHANS) else []


async def find_owner(
    database: Database, principal: Principal, session_id: str | None, call_id: str | None
) -> Owner | None:
    """The owner of the session, or of the call's session.

    None if that session has ended, or the principal cannot see it.
    """
    # The routes for a call's changes also take the id of a change set.
    of_call = func.coalesce(
        select(calls.c.session_id).where(calls.c.id == call_id).scalar_subquery(),
        select(change_sets.c.session_id).where(change_sets.c.id == call_id).scalar_subquery(),
    )
    row = await database.row(
        select(sessions.c.id, sessions.c.lease, leases.c.url)
        .outerjoin(leases, leases.c.id == sessions.c.lease)
        .where(sessions.c.id == (session_id or of_call), _IS_OPEN, visible_to(principal, sessions))
    )
    return None if row is None else Owner(*row)


async def not_open(database: Database, session_ids: Collection[str]) -> set[str]:
    """Those of `session_ids` that no replica has open, or has yet to finish closing."""
    rows = await database.rows(select(sessions.c.id).where(or_(_IS_OPEN, sessions.c.closing)))
    return set(session_ids).difference(row.id for row in rows)
