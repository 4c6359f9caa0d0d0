import asyncio
from datetime import timedelta

from gateway.audit.chain import Head
from gateway.audit.export import verify_export
from gateway.audit.pruning import BATCH, prune
from gateway.core.values import now
from tests.support.record import numbered

YESTERDAY = now() - timedelta(days=1)


def old(count):
    return [numbered(n, at=YESTERDAY - timedelta(days=1)) for n in range(count)]


async def test_pruning_keeps_the_record_verifiable(record):
    await record.write(*old(3))
    head = Head.parse(record.verify().heads[0])
    async with record.writer() as database:
        await database.record(*old(2 * BATCH + 1), numbered(-1))
        assert await prune(database, record.keyring, YESTERDAY) == 2 * BATCH + 4
        assert await prune(database, record.keyring, YESTERDAY) == 0
        await database.record(numbered(-2))
    report = record.verify(head)
    assert (report.ok, report.events, report.pruned) == (True, 2, 2 * BATCH + 4)
    assert verify_export(record.export(), record.keyring) == report


async def test_the_oldest_event_left_cannot_be_passed_off_as_pruned(record):
    async with record.writer() as database:
        await database.record(*old(3), numbered(3), numbered(4))
        await prune(database, record.keyring, YESTERDAY)
    record.sql("DELETE FROM events WHERE seq = 4")
    assert record.verify().problems[0].seq == 4
    record.sql("UPDATE checkpoints SET seq = 4 WHERE kind = 'pruned'")
    assert "`pruned` checkpoint" in record.verify().problems[0].reason


async def test_a_backdated_event_is_not_pruned(filled):
    filled.sql("UPDATE events SET at = 0")
    async with filled.writer() as database:
        assert await prune(database, filled.keyring, YESTERDAY) == 0
    assert len(filled.events()) == 15


async def test_prunings_at_once_remove_each_event_once(record):
    async with record.writer() as database:
        await database.record(*old(3 * BATCH))
        counts = await asyncio.gather(*(prune(database, record.keyring, YESTERDAY) for _ in "abc"))
    assert sum(counts) == record.verify().pruned == 3 * BATCH
