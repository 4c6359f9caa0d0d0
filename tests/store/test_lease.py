import asyncio

import pytest
from sqlalchemy import text

from gateway.core.errors import Unavailable
from gateway.server.tasks import in_background
from gateway.store import lease as module
from gateway.store.lease import Lease
from gateway.store.signals import Signals
from tests.support.record import numbered


@pytest.fixture
def database_url(postgres):
    return postgres.new_database()


@pytest.fixture
async def lease(database, location, audit_log):
    lease = Lease(location, database.signals, "http://a.test", audit_log.keyring)
    await lease.enrol()
    database.fence_with(lease)
    return lease


async def test_nothing_commits_once_the_lease_is_gone(database, lease):
    await database.record(numbered(1))
    await lease.resign()
    with pytest.raises(Unavailable, match="lost its lease"):
        await database.record(numbered(2))
    await lease.enrol()
    await database.record(numbered(3))
    rows = await database.rows(text("SELECT call_id FROM events ORDER BY seq"))
    assert [row.call_id for row in rows] == ["call_1", "call_3"]


async def test_a_commit_wakes_the_other_replica(database, lease, location, audit_log):
    signals = Signals()
    other = Lease(location, signals, "http://b.test", audit_log.keyring)
    await other.enrol()
    topics = [f"call_{number:032}" for number in range(500)]
    async with in_background(other.keep()):
        await other.next_heartbeat()
        with signals.subscribe(topics[-1]) as changes:
            await database.write(lambda transaction: transaction.signal(*topics))
            await changes.wait()
    assert not other.lost


@pytest.mark.parametrize("hours", [3, -3])
async def test_a_jump_of_the_databases_clock_ends_only_dead_leases(
    database, lease, location, audit_log, monkeypatch, hours
):
    monkeypatch.setattr(module, "_BEAT_S", 0.02)
    monkeypatch.setattr(module, "_LEASE_S", 1)
    live, dead = (Lease(location, Signals(), "http://b.test", audit_log.keyring) for _ in range(2))
    await live.enrol()
    await dead.enrol()
    clock = "CREATE OR REPLACE FUNCTION public.clock_timestamp() RETURNS timestamptz RETURN {}"

    async def run(statement):
        await database.write(lambda it: it.connection.exec_driver_sql(statement))

    await run(clock.format("pg_catalog.clock_timestamp()"))
    await run(f"ALTER DATABASE {location.database} SET search_path = public, pg_catalog")
    async with in_background(lease.keep()):
        await asyncio.sleep(0.7)  # Long enough that it has begun to delete expired leases.
        await run(clock.format(f"pg_catalog.clock_timestamp() + interval '{hours} hours'"))
        await lease.next_heartbeat()
        await lease.next_heartbeat()
        async with in_background(live.keep()):
            await lease.until_gone(dead.id)
            await live.next_heartbeat()
    assert not (lease.lost or live.lost)
