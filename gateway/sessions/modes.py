"""Who may choose which mode, and where leaving `plan` leads."""

from dataclasses import replace

from gateway.core.errors import Forbidden
from gateway.core.identity import Principal, Role
from gateway.core.sessions import Mode, Session


def require_no_widening(principal: Principal, wanted: Mode, ceiling: Mode) -> None:
    if principal.role is Role.AGENT and wanted.is_wider_than(ceiling):
        raise Forbidden(
            f"An agent cannot widen the mode from {ceiling} to {wanted}. "
            "An approver can, with PATCH /v1/sessions/{id}."
        )


def in_mode(session: Session, mode: Mode) -> Session:
    if mode is session.mode:
        return session
    return replace(session, mode=mode, mode_before_plan=session.mode if mode is Mode.PLAN else None)


def out_of_plan(session: Session) -> Session:
    if session.mode is not Mode.PLAN:
        return session
    return in_mode(session, session.mode_before_plan or Mode.DEFAULT)
