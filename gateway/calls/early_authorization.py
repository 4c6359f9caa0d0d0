"""Judges a call while its key is still on the way to the disk, so that the two waits overlap."""

import asyncio
from dataclasses import replace

from gateway.calls.record import CallRecord
from gateway.core.authorizer import Authorizer
from gateway.core.decisions import Authorization
from gateway.core.sessions import Session, ShellState


def as_seen_by(sender: str, session: Session, shell: ShellState | None = None) -> Session:
    if shell is None and session.principal == sender:
        return session
    shell = shell or session.shell
    return replace(session, principal=sender, opener=session.principal, shell=shell)


class EarlyAuthorization:
    """Until `finish`, the judge only reads: no hook runs, and nothing is started or recorded."""

    def __init__(self, authorizer: Authorizer, session: Session, record: CallRecord) -> None:
        self._session = as_seen_by(record.principal, session)
        self._dropped = False
        self._claimed = asyncio.Event()
        self._judging = asyncio.create_task(
            authorizer.authorize(self._session, record.as_sent, record.id, self._claimed.wait)
        )

    async def finish(self, today: Session) -> Authorization | None:
        """None if it was dropped, or if the session has changed since."""
        if self._dropped or today != self._session:
            self.drop()
            return None
        self._claimed.set()
        return await self._judging

    def drop(self) -> None:
        self._dropped = True
        if not self._judging.cancel() and not self._judging.cancelled():
            self._judging.exception()  # Taken, so that asyncio does not report it.
