"""A replica's lease on PostgreSQL, and the LISTEN/NOTIFY signals between replicas.

A replica owns the sessions whose rows name its lease. For fencing, each of its transactions locks
the lease's row, and a takeover starts by deleting that row, so a stale owner can commit nothing.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol

import psycopg
import structlog
from sqlalchemy import URL, Connection, text

from gateway.core.clock import Deadline
from gateway.core.errors import ConfigError, Unavailable
from gateway.store.poolers import libpq_address
from gateway.store.signals import Signals
from gateway.store.writer import database_unavailable

log = structlog.get_logger()

_BEAT_S = 1.0
_LEASE_S = 8.0
_RECONNECT_S = 0.25
_CHANNEL = "callgate"
# A NOTIFY payload must be under 8,000 bytes, and a topic is only an id or a word.
_TOPICS_PER_NOTIFICATION = 50
_KEY_PROOF = "callgate replica"

_NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
_LEASE_US = int(_LEASE_S * 1_000_000)
_EXPIRY = f"{_NOW} + {_LEASE_US}"
_ENROL = f"INSERT INTO leases (url, key_proof, expires_at) VALUES (%s, %s, {_EXPIRY}) RETURNING id"
_RENEW = f"UPDATE leases SET expires_at = {_EXPIRY} WHERE id = %s RETURNING expires_at"
# A lease that ends too far ahead was last renewed before the database's clock was set back.
_REAP = (
    "DELETE FROM leases WHERE id IN (SELECT id FROM leases"
    f" WHERE expires_at < %(ours)s - {_LEASE_US}"
    f" OR expires_at > greatest(%(ours)s, {_EXPIRY}) + {_LEASE_US} FOR UPDATE SKIP LOCKED)"
)
_HOLD = text("SELECT 1 FROM leases WHERE id = :id FOR KEY SHARE")
_NOTIFY = text(f"SELECT pg_notify('{_CHANNEL}', :payload)")

Link = psycopg.AsyncConnection[tuple[Any, ...]]


class Signer(Protocol):
    def sign(self, text: str) -> str: ...

    def signed(self, text: str, signature: str) -> bool: ...


class Lease:
    """Implements `gateway.store.transaction.Fence`."""

    def __init__(self, database: URL, signals: Signals, own_url: str, signer: Signer) -> None:
        self.id = 0
        # True once another replica has deleted the row. Nothing commits until the next `enrol`.
        self.lost = False
        self._address = libpq_address(database)
        self._signals = signals
        self._own_url = own_url
        self._signer = signer
        self._live: frozenset[int] = frozenset()
        self._held_until = Deadline(0)
        self._beat = asyncio.Event()

    def hold(self, connection: Connection) -> None:
        if connection.scalar(_HOLD, {"id": self.id}) is None:
            raise Unavailable("This replica has lost its lease. Send the request again.")

    def tell(self, connection: Connection, topics: Sequence[str]) -> None:
        distinct = list(dict.fromkeys(topics))
        for start in range(0, len(distinct), _TOPICS_PER_NOTIFICATION):
            lines = (str(self.id), *distinct[start : start + _TOPICS_PER_NOTIFICATION])
            connection.execute(_NOTIFY, {"payload": "\n".join(lines)})

    async def next_heartbeat(self) -> None:
        """Waits for the next heartbeat, which renews this lease and lists the live ones."""
        await self._beat.wait()

    @property
    def lapsed(self) -> bool:
        """Whether the lease may have expired, as it can after a pause or an outage."""
        return self._held_until.passed

    async def until_held(self) -> None:
        while self.lapsed:
            await self.next_heartbeat()

    async def until_gone(self, lease_id: int) -> None:
        # Wait for two: the heartbeat in progress may have listed leases before that one existed.
        await self.next_heartbeat()
        await self.next_heartbeat()
        while lease_id in self._live:
            await self.next_heartbeat()

    async def enrol(self) -> None:
        """Acquires a new lease. All work under the old one must have stopped."""
        async with self._connected() as link:
            proofs = await link.execute(f"SELECT key_proof FROM leases WHERE expires_at > {_NOW}")
            if not all(self._signer.signed(_KEY_PROOF, row[0]) for row in await proofs.fetchall()):
                raise ConfigError(
                    "Another replica on this database has a different audit.key. "
                    "Give every replica the same one."
                )
            held_until = Deadline(_LEASE_S)
            added = await link.execute(_ENROL, (self._own_url, self._signer.sign(_KEY_PROOF)))
            [(self.id,)] = await added.fetchall()
        self.lost, self._held_until = False, held_until
        log.info("replica.enrolled", lease=self.id, url=self._own_url)

    async def resign(self) -> None:
        """Releases the lease for an immediate takeover. If this fails, it expires instead."""
        with suppress(Unavailable):
            async with self._connected() as link:
                await link.execute("DELETE FROM leases WHERE id = %s", (self.id,))

    async def keep(self) -> None:
        """Renews the lease and listens for other replicas' signals, until cancelled."""
        last_error = None
        while True:
            try:
                async with self._connected() as link:
                    last_error = None
                    await self._keep_over(link)
            except Unavailable as error:
                if error.detail != last_error:
                    log.warning("replica.not_renewed", reason=error.detail)
                last_error = error.detail
            await asyncio.sleep(_RECONNECT_S)

    async def _keep_over(self, link: Link) -> None:
        await link.execute(f"LISTEN {_CHANNEL}")
        # Notifications sent while disconnected are lost, so wake every subscriber to read again.
        self._signals.send_all()
        steady_since = last_beat = time.monotonic()
        last_expiry = None
        while True:
            expiry = await self._renew(link)
            # By either clock: the database's may jump, which would age every lease at once.
            gap_s = abs(expiry - last_expiry) / 1e6 if expiry and last_expiry else 0
            if max(gap_s, time.monotonic() - last_beat) > _LEASE_S / 2:
                steady_since = time.monotonic()
            last_beat, last_expiry = time.monotonic(), expiry
            # After a database outage every lease has expired. Delete expired ones only after half a
            # lease period of steady heartbeats, so that each replica has time to renew its own.
            if expiry and last_beat - steady_since > _LEASE_S / 2:
                await link.execute(_REAP, {"ours": expiry})
            listed = await link.execute("SELECT id FROM leases")
            self._live = frozenset(row[0] for row in await listed.fetchall())
            self._beat, beat = asyncio.Event(), self._beat
            beat.set()
            async for notification in link.notifies(timeout=_BEAT_S):
                sender, *topics = notification.payload.split("\n")
                if sender != str(self.id):
                    for topic in topics:
                        self._signals.send(topic)

    async def _renew(self, link: Link) -> int | None:
        """When the lease now expires, by the database's clock. None if it has been deleted."""
        lease_id, held_until = self.id, Deadline(_LEASE_S)
        renewed = await (await link.execute(_RENEW, (lease_id,))).fetchone()
        if lease_id == self.id:
            self.lost = renewed is None
            self._held_until = Deadline(0) if self.lost else held_until
        return None if renewed is None else int(renewed[0])

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Link]:
        try:
            async with await Link.connect(self._address, autocommit=True) as link:
                yield link
        except psycopg.Error as error:
            raise database_unavailable(error) from error
