import shutil

import pytest

from gateway.audit.chain import Head
from gateway.audit.config import AuditConfig
from gateway.core.errors import ConfigError
from tests.support.record import Record, numbered

THIRD = "WHERE writer = 2 AND seq = 3"


def first_bad(report):
    assert not report.ok
    return report.problems[0].writer, report.problems[0].seq


def drop_writer(number):
    return "".join(f"DELETE FROM {t} WHERE writer = {number};" for t in ("events", "checkpoints"))


async def test_an_untouched_record_verifies(filled):
    report = filled.verify()
    assert (report.ok, report.events, len(report.heads)) == (True, 15, 3)
    assert filled.verify(*map(Head.parse, report.heads)).ok


async def test_an_empty_record_verifies(record):
    await record.write()
    assert (record.verify().ok, record.verify().events) == (True, 0)


def test_a_missing_database_is_not_an_empty_record(record):
    with pytest.raises(ConfigError, match="no database"):
        record.verify()


@pytest.mark.parametrize(
    "change",
    [
        "line = replace(line, '\"number\":7', '\"number\":8')",
        "line = line || ' '",
        "line = CAST(line AS BLOB)",
        "line = (SELECT line FROM events WHERE writer = 1 AND seq = 3)",
        "at = at + 1",
        "at = 'yesterday'",
        "event = 'call.ended'",
        "tenant = 'other'",
        "principal = NULL",
        "session_id = 'ses_2'",
        "call_id = 'call_0'",
        "decided_by = 'ann'",
        "seq = 99",
        "writer = 99",
        "writer = 'x'",
    ],
)
async def test_a_change_to_any_column_is_named(filled, change):
    filled.sql(f"UPDATE events SET {change} {THIRD}")
    assert first_bad(filled.verify()) == (2, 3)


@pytest.mark.parametrize("place", [(1, 1), (1, 5), (2, 3), (3, 1), (3, 5)])
async def test_a_dropped_event_is_named_even_if_it_is_the_last(filled, place):
    filled.sql("DELETE FROM events WHERE writer = {} AND seq = {}".format(*place))
    assert first_bad(filled.verify()) == place


async def test_swapped_events_are_named(filled):
    moves = [(2, 0), (3, 2), (0, 3)]
    filled.sql("".join(f"UPDATE events SET seq={b} WHERE writer=2 AND seq={a};" for a, b in moves))
    assert first_bad(filled.verify()) == (2, 2)


@pytest.mark.parametrize("writer", [1, 2, 3])
async def test_a_dropped_writer_is_named_before_and_after_a_restart(filled, writer):
    filled.sql(drop_writer(writer))
    assert first_bad(filled.verify()) == (writer, 1)
    await filled.write(numbered(99))
    assert first_bad(filled.verify()) == (writer, 1)


@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM events",
        "DELETE FROM checkpoints",
        "DELETE FROM checkpoints WHERE writer = 3",
        drop_writer(3) + "UPDATE checkpoints SET seq = 2 WHERE kind = 'writers'",
        drop_writer(3) + "DELETE FROM checkpoints WHERE kind = 'writers'",
        "DELETE FROM events WHERE seq = 5; UPDATE checkpoints SET seq = 4 WHERE kind = 'head'",
        "DELETE FROM events; INSERT INTO checkpoints"
        " SELECT writer, 'pruned', seq, mac, signature FROM checkpoints WHERE kind = 'head'",
        "INSERT INTO events (writer, seq, at, event, tenant, line)"
        " SELECT 0, seq, at, event, tenant, line FROM events WHERE writer = 1",
        "UPDATE installation SET value = 'another'",
    ],
)
async def test_covering_tracks_fails_and_a_restart_does_not_sign_it_over(filled, script):
    filled.sql(script)
    assert not filled.verify().ok
    await filled.write(numbered(99))
    assert not filled.verify().ok


async def test_a_database_put_back_to_an_earlier_state_fails_only_against_a_head(record, tmp_path):
    async with record.writer() as database:
        await database.record(numbered(1))
        earlier = Record(shutil.copytree(tmp_path, tmp_path / "earlier"))
        await database.record(numbered(2), numbered(3))
    head = Head.parse(record.verify().heads[0])
    assert earlier.verify().ok
    assert first_bad(earlier.verify(head)) == (1, 2)


async def test_a_record_rewritten_by_a_holder_of_the_key_fails_against_a_head(filled):
    head = Head.parse(filled.verify().heads[0])
    filled.sql("DELETE FROM events; DELETE FROM checkpoints")
    await filled.write(*map(numbered, range(9)))
    assert filled.verify().ok
    assert first_bad(filled.verify(head)) == (1, 5)


async def test_a_new_key_needs_the_old_one_for_old_events(tmp_path):
    await Record(tmp_path, AuditConfig(key="old key")).write(numbered(1))
    rotated = Record(tmp_path, AuditConfig(key="new key", previous_keys=["old key"]))
    await rotated.write(numbered(2))
    assert rotated.verify().ok
    report = Record(tmp_path, AuditConfig(key="new key")).verify()
    assert (first_bad(report), report.events) == ((1, 1), 1)
