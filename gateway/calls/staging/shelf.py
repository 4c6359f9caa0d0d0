"""Reads a session's staged work from the database, and keeps two reviews of it apart."""

from dataclasses import dataclass

from sqlalchemy import select

from gateway.calls.changes.journal import Journal
from gateway.calls.staging.work import Work
from gateway.core.errors import Conflict
from gateway.core.repositories import RepositoryChange
from gateway.sessions.staged import ON_A_STAGE
from gateway.store.tables import change_sets, sessions
from gateway.store.transaction import Transaction

_BUSY = "Another apply or discard of this session's work is under way. Try again."


@dataclass(frozen=True, slots=True)
class Shelf:
    """One session's, as it was at one moment."""

    session_id: str
    work: Work
    # Every change that the session has made in git, oldest first.
    git_history: list[RepositoryChange]
    # The commits that earlier applies have put a ref on.
    earlier_tips: set[str]
    # The applies and discards that had ended.
    reviews: set[str]

    @classmethod
    async def read(cls, journal: Journal, session_id: str) -> "Shelf":
        own, ledger = change_sets.c.session_id == session_id, journal.ledger
        # These come first, so that one which ends between the two reads counts as under way.
        reviews = await ledger.database.rows(
            select(change_sets.c.id, change_sets.c.effects).where(
                own, change_sets.c.review.is_not(None), change_sets.c.state != "applying"
            )
        )
        sets = await ledger.find(own, ON_A_STAGE, change_sets.c.stored.is_not(None))
        return cls(
            session_id,
            await journal.tasks.blocking(Work.of, [e for e in sets if e.staging == "staged"]),
            [change for each in sets for change in each.changes.repositories],
            {ref["new"] for row in reviews if row.effects for ref in row.effects["refs"]},
            {row.id for row in reviews},
        )

    def require_current(self, transaction: Transaction, review_id: str) -> None:
        """Raises Conflict if another review has begun since, on any replica."""
        connection, this = transaction.connection, sessions.c.id == self.session_id
        connection.execute(select(sessions.c.id).where(this).with_for_update())
        begun = select(change_sets.c.id).where(
            change_sets.c.session_id == self.session_id, change_sets.c.review.is_not(None)
        )
        if set(connection.scalars(begun)) - self.reviews - {review_id}:
            raise Conflict(_BUSY)


async def drop_empty_work(journal: Journal, session_id: str) -> None:
    """For a session that has ended: changes that cancel out have nothing to wait for."""
    work = (await Shelf.read(journal, session_id)).work
    if work.sets and not work:
        progress = work.progress(work.net, "discarded")
        await journal.commit(lambda change: journal.ledger.advance(change.connection, progress))
