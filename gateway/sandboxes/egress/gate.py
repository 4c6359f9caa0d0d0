"""Checks the destinations of one connection from a sandbox, and can close it at any moment."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import structlog

from gateway.core.decisions import Decision
from gateway.core.errors import NotFound
from gateway.core.hosts import join_host_port
from gateway.core.network import Destination, NetworkAuthorizer
from gateway.core.sessions import Session, SessionLookup
from gateway.sandboxes.egress.connections import ConnectionRecord, require_allowed
from gateway.sandboxes.egress.errors import EgressError, Overloaded, Refused
from gateway.sandboxes.egress.notices import Notices, explain
from gateway.sandboxes.egress.recorder import ConnectionRecorder

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class GateDeps:
    """The services that authorize every connection and that report on it."""

    authorizer: NetworkAuthorizer
    sessions: SessionLookup
    recorder: ConnectionRecorder
    notices: Notices


class Gate:
    def __init__(
        self, session_id: str, deps: GateDeps, idle_timeout_s: float, *, of_trial: bool = False
    ) -> None:
        self._of_trial = of_trial
        self._session_id = session_id
        self._deps = deps
        self._idle_timeout_s = idle_timeout_s
        self._connection: ConnectionRecord | None = None
        self._opened = time.monotonic()
        self._scope: asyncio.Timeout | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Wraps the connection's lifetime. `cut` ends the `async with` block with TimeoutError."""
        try:
            async with asyncio.timeout(None) as self._scope:
                self._cut_if_idle()
                yield
        finally:
            self._scope = None
            if self._idle_timer:
                self._idle_timer.cancel()
            self._log_connection()

    async def connection(self, host: str, port: int) -> ConnectionRecord:
        """The state for this host and port. A previous one to another destination is logged."""
        connection = self._connection
        current = (connection.destination.host, connection.destination.port) if connection else None
        if connection is None or current != (host, port):
            self._log_connection()
            connection = self._connection = ConnectionRecord(
                await self._session(), Destination(host, port)
            )
        return connection

    async def admit(self, connection: ConnectionRecord, destination: Destination) -> None:
        """Checks the destination against the policy. Raises EgressError unless it is allowed."""
        # Set first, so that `rejudge` sees this destination if the policy changes during the check.
        connection.destination, connection.allowed_for = destination, None
        if self._deps.recorder.overwhelmed:
            raise Overloaded("the gateway cannot write its audit record")
        connection.session = await self._session()
        connection.decision = await self._authorize(connection.session, destination)
        require_allowed(connection.decision)
        if self._of_trial:
            self._deps.notices.stop_trial(self._session_id, destination)
            raise Refused("a trial has no network")
        connection.allowed_for = connection.decision.reason

    async def rejudge(self) -> None:
        """Checks the current destination again, and closes the connection unless it is allowed."""
        if (connection := self._connection) is None:
            return
        destination = connection.destination
        try:
            require_allowed(await self._authorize(await self._session(), destination))
        except EgressError as error:
            if self._connection is connection:
                self._notify_model(destination, error)
                self.cut(f"no longer allowed: {error.detail}")

    def cut(self, reason: str) -> None:
        if scope := self._scope:
            self._scope = None
            if self._connection:
                self._connection.closed_by = reason
            scope.reschedule(0)

    def fail(self, error: EgressError) -> str:
        """Notes the failure for the audit log and the model. Returns the text for the client."""
        if self._connection is None:
            return f"Callgate's proxy: {error.detail}."
        self._connection.failure = error
        return self._notify_model(self._connection.destination, error)

    def _notify_model(self, destination: Destination, error: EgressError) -> str:
        if isinstance(error, Refused):
            note = explain(destination, error)
            self._deps.notices.tell(self._session_id, note, destination.host)
        else:
            place = join_host_port(destination.host, destination.port)
            note = f"Callgate's proxy failed on a connection to {place}: {error.detail}."
            self._deps.notices.tell(self._session_id, note)
        return note

    async def _session(self) -> Session:
        try:
            return await self._deps.sessions.current(self._session_id)
        except NotFound:
            raise Refused("the session has ended") from None
        except Exception as error:
            raise self._fail_closed(error) from None

    async def _authorize(self, session: Session, destination: Destination) -> Decision:
        try:
            return await self._deps.authorizer.judge_connection(session, destination)
        except Exception as error:
            raise self._fail_closed(error) from None

    def _fail_closed(self, error: Exception) -> Overloaded:
        log.warning("a connection could not be judged", session_id=self._session_id, error=error)
        return Overloaded("the policy cannot be checked just now, so nothing is let through")

    def _log_connection(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            self._deps.recorder.add(connection.session, connection.details())

    def _cut_if_idle(self) -> None:
        active = self._connection.traffic.last_active if self._connection else self._opened
        remaining = active + self._idle_timeout_s - time.monotonic()
        if remaining > 0:
            self._idle_timer = asyncio.get_running_loop().call_later(remaining, self._cut_if_idle)
        else:
            self.cut(f"idle for {self._idle_timeout_s:g} s")
