"""Takes over the sessions and calls that a lost replica, or this gateway's last run, left open."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

import structlog

from gateway.calls.changes.service import Changes
from gateway.calls.closing import SessionCloser
from gateway.calls.revocations import Revocations
from gateway.calls.service import Calls
from gateway.core.errors import CallgateError
from gateway.core.sessions import Session
from gateway.core.values import now
from gateway.sandboxes.manager import SandboxManager
from gateway.sessions.ownership import claim_orphans, not_open
from gateway.sessions.service import Sessions
from gateway.store.database import Database
from gateway.store.writer import IN_DOUBT_TOPIC

if TYPE_CHECKING:
    from gateway.store.lease import Lease

log = structlog.get_logger()
CLOSE_AGAIN_S = 60
# How long an ended session's copy is kept for changes that cannot land.
_CLOSE_WITHIN = timedelta(days=1)


@dataclass(slots=True)
class Recovery:
    database: Database
    sessions: Sessions
    calls: Calls
    closer: SessionCloser
    revocations: Revocations
    sandboxes: SandboxManager
    close_connections: Callable[[str], None]
    changes: Changes
    # True while this process's view may differ from the database, until the next `_catch_up`.
    _behind: bool = field(default=False, init=False)
    _taking_over: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    async def alone(self) -> None:
        """Recovers once, at the start of a gateway that has no replicas."""
        registry = self.sessions.registry
        await self.changes.finish_applying()
        await registry.load()
        for session in tuple(registry.open.values()):
            await self._keep_if_offered(session)
        closing = {each.session.id: each.session for each in await registry.closing()}
        await self.sandboxes.sweep({**registry.open, **closing})
        await self._resume()

    async def among_replicas(self, lease: "Lease") -> None:
        """Takes over from replicas that are lost, until it is cancelled."""
        with self.database.signals.listen(IN_DOUBT_TOPIC, self._doubt):
            while not self.calls.supervisor.draining:
                try:
                    async with self._taking_over:
                        await self._take_turn(lease)
                except CallgateError as error:
                    log.warning("replica.takeover_postponed", reason=error.detail)
                except Exception:
                    log.exception("replica.takeover_crashed")
                await lease.next_heartbeat()

    async def sweep(self) -> None:
        """Removes the containers and homes of ended sessions, which a lost replica left behind."""
        await self.sandboxes.sweep(self.sessions.registry.open, partial(not_open, self.database))

    async def close_again(self) -> None:
        """Lands the last changes of ended sessions, after a crash, an outage or a full disk."""
        # Their copies must not be compared with a base that a lost replica left half written.
        async with self._taking_over:
            left = () if self._behind else await self.sessions.registry.closing()
            due = [each for each in left if each.session.id not in self.closer.underway]
        for each in due:
            session = each.session
            overdue = now() - each.ended_at > _CLOSE_WITHIN
            await self.sandboxes.adopt(session, each.epoch)
            last_try = overdue or not self.sessions.still_offered(session)
            await self.closer.close(session, None, last_try=last_try)

    def _doubt(self) -> None:
        self._behind = True

    async def _take_turn(self, lease: "Lease") -> None:
        if lease.lost:
            await self._give_up()
            await lease.enrol()
        while not self.calls.supervisor.draining and (taken := await claim_orphans(self.database)):
            log.info("replica.took_over", lease=lease.id, sessions=len(taken))
            await self._catch_up()
        if self._behind:
            await self._catch_up()

    async def _catch_up(self) -> None:
        """A session is served only once its sandbox is adopted, or it would get a second one."""
        self._behind = False
        try:
            await self.changes.finish_applying()
            arrivals = await self.sessions.registry.arrivals()
            await asyncio.gather(*(self._adopt(session, epoch) for session, epoch in arrivals))
            await self.sessions.registry.load()
            await self._resume()
        except BaseException:
            self._behind = True
            raise

    async def _resume(self) -> None:
        # First, so that no waiting call runs for a token that has ended meanwhile.
        await self.revocations.end_sessions()
        await self.changes.resume()
        await self.calls.resume()

    async def _adopt(self, session: Session, epoch: int) -> None:
        if await self._keep_if_offered(session):
            await self.sandboxes.adopt(session, epoch)

    async def _keep_if_offered(self, session: Session) -> bool:
        offered = self.sessions.still_offered(session)
        if not offered:
            await self.closer.close(session, None, last_try=True)
        return offered

    async def _give_up(self) -> None:
        """After losing the lease: another replica now has these sessions, calls and containers."""
        session_ids = self.sessions.registry.forget_all()
        log.warning("replica.lease_lost", sessions=len(session_ids))
        await self.calls.supervisor.abandon_all()
        await self.changes.abandon_all()
        for session_id in session_ids:
            self.close_connections(session_id)
        await asyncio.gather(*map(self.sandboxes.abandon, session_ids))
        # So that no write from the old lease is still queued when the new lease begins.
        await self.database.flush()
