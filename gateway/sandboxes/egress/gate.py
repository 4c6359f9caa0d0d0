"""Judges what one connection from a sandbox asks for, and can end it at any moment."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import structlog

from gateway.core.decisions import Decision
from gateway.core.errors import NotFound
from gateway.core.hosts import join_host_port
from gateway.core.network import Destination, NetworkJudge
from gateway.core.sessions import Session, SessionLookup
from gateway.sandboxes.egress.connections import Visit, require_allowed
from gateway.sandboxes.egress.errors import EgressError, Overloaded, Refused
from gateway.sandboxes.egress.notices import Notices, explain
from gateway.sandboxes.egress.recorder import Journal

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Oversight:
    """Who is asked about every connection, and who is told."""

    judge: NetworkJudge
    sessions: SessionLookup
    journal: Journal
    notices: Notices


class Gate:
    def __init__(self, session_id: str, oversight: Oversight, idle_timeout_s: float) -> None:
        self._session_id = session_id
        self._oversight = oversight
        self._idle_timeout_s = idle_timeout_s
        self._visit: Visit | None = None
        self._opened = time.monotonic()
        self._scope: asyncio.Timeout | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """The body ends with TimeoutError once the connection is cut."""
        try:
            async with asyncio.timeout(None) as self._scope:
                self._cut_if_idle()
                yield
        finally:
            self._scope = None
            if self._idle_timer:
                self._idle_timer.cancel()
            self._leave()

    async def visit(self, host: str, port: int) -> Visit:
        """The visit to this place, which ends the one before if that led elsewhere."""
        visit = self._visit
        if visit is None or (visit.destination.host, visit.destination.port) != (host, port):
            self._leave()
            visit = self._visit = Visit(await self._session(), Destination(host, port))
        return visit

    async def admit(self, visit: Visit, destination: Destination) -> None:
        # Set first, so that a policy change during the judgement finds this destination.
        visit.destination, visit.allowed_for = destination, None
        if self._oversight.journal.overwhelmed:
            raise Overloaded("the gateway cannot write its audit record")
        visit.session = await self._session()
        visit.decision = await self._judge(visit.session, destination)
        require_allowed(visit.decision)
        visit.allowed_for = visit.decision.reason

    async def rejudge(self) -> None:
        if (visit := self._visit) is None:
            return
        destination = visit.destination
        try:
            require_allowed(await self._judge(await self._session(), destination))
        except EgressError as error:
            if self._visit is visit:
                self._tell(destination, error)
                self.cut(f"no longer allowed: {error.detail}")

    def cut(self, reason: str) -> None:
        if scope := self._scope:
            self._scope = None
            if self._visit:
                self._visit.closed_by = reason
            scope.reschedule(0)

    def fail(self, error: EgressError) -> str:
        """Notes the failure for the record and the model, and returns the text for the client."""
        if self._visit is None:
            return f"Callgate's proxy: {error.detail}."
        self._visit.failure = error
        return self._tell(self._visit.destination, error)

    def _tell(self, destination: Destination, error: EgressError) -> str:
        if isinstance(error, Refused):
            note = explain(destination, error)
            self._oversight.notices.tell(self._session_id, note, destination.host)
        else:
            place = join_host_port(destination.host, destination.port)
            note = f"Callgate's proxy failed on a connection to {place}: {error.detail}."
            self._oversight.notices.tell(self._session_id, note)
        return note

    async def _session(self) -> Session:
        try:
            return await self._oversight.sessions.current(self._session_id)
        except NotFound:
            raise Refused("the session has ended") from None
        except Exception as error:
            raise self._unjudged(error) from None

    async def _judge(self, session: Session, destination: Destination) -> Decision:
        try:
            return await self._oversight.judge.judge_connection(session, destination)
        except Exception as error:
            raise self._unjudged(error) from None

    def _unjudged(self, error: Exception) -> Overloaded:
        log.warning("a connection could not be judged", session_id=self._session_id, error=error)
        return Overloaded("the policy cannot be checked just now, so nothing is let through")

    def _leave(self) -> None:
        visit, self._visit = self._visit, None
        if visit:
            self._oversight.journal.add(visit.session, visit.details())

    def _cut_if_idle(self) -> None:
        active = self._visit.traffic.last_active if self._visit else self._opened
        remaining = active + self._idle_timeout_s - time.monotonic()
        if remaining > 0:
            self._idle_timer = asyncio.get_running_loop().call_later(remaining, self._cut_if_idle)
        else:
            self.cut(f"idle for {self._idle_timeout_s:g} s")
