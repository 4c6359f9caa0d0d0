"""Conditions that find staged work in the database."""

from sqlalchemy import and_, or_, select

from gateway.store.tables import change_sets, sessions

_sets = change_sets.alias()
_LANDED = ("applied", "undone")
# A change set that has landed on a stage. An undo there is one too, and cancels what it undid.
ON_A_STAGE = and_(change_sets.c.staging.is_not(None), change_sets.c.state.in_(_LANDED))
HAS_STAGED_WORK = sessions.c.id.in_(
    select(_sets.c.session_id).where(_sets.c.staging == "staged", _sets.c.state.in_(_LANDED))
)
# Later commits may rest on the objects of any earlier set, even a discarded one.
STILL_NEEDED = and_(
    ON_A_STAGE,
    change_sets.c.session_id.in_(
        select(sessions.c.id).where(
            sessions.c.staged,
            or_(sessions.c.ended_at.is_(None), sessions.c.closing, HAS_STAGED_WORK),
        )
    ),
)
