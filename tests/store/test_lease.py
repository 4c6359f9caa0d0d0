import pytest
from sqlalchemy import text

from gateway.core.errors import Unavailable
from gateway.server.tasks import in_background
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
