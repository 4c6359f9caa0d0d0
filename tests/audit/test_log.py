import asyncio
import hmac
import json
import sqlite3
import stat
from datetime import timedelta

import pytest
from sqlalchemy import insert
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

from gateway.audit.config import AuditConfig
from gateway.audit.keys import KEY_FILE, load_keyring
from gateway.core.errors import ConfigError, Unavailable
from gateway.core.events import Event
from gateway.core.values import now
from gateway.store.tables import installation
from tests.support.record import Record, numbered


def numbers(record):
    return [event["details"]["number"] for event in record.events()]


async def test_a_line_can_be_checked_as_the_manual_says(tmp_path):
    record = Record(tmp_path, AuditConfig(key="k" * 32))
    await record.write(numbered(1), numbered(2))
    previous = ""
    for line in record.export()[:-1]:
        signed = line[: line.rindex(',"mac":"')]
        event = json.loads(line)
        assert event["mac"] == hmac.new(b"k" * 32, signed.encode(), "sha256").hexdigest()
        assert (event["prev"], event["v"]) == (previous, 1)
        previous = event["mac"]
    assert previous
    assert not (tmp_path / KEY_FILE).exists()


async def test_a_generated_key_is_private_lasting_and_outside_the_database(filled):
    path = filled.state_dir / KEY_FILE
    key = path.read_text().strip()
    await filled.write(Event("leak", "default", details={"text": f"cat gave {key}"}))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert filled.verify().ok
    for file in filled.state_dir.glob("callgate.db*"):
        assert key.encode() not in file.read_bytes()


def test_reading_never_makes_a_key(tmp_path):
    with pytest.raises(ConfigError, match=r"audit\.key is unset"):
        load_keyring(AuditConfig(), tmp_path)
    assert not list(tmp_path.iterdir())


async def test_a_refused_unit_of_work_leaves_no_event_and_no_gap(record):
    def refuse(transaction):
        transaction.record(numbered(-1))
        raise ValueError

    async with record.writer() as database:
        writes = [
            database.write(refuse) if n % 3 else database.record(numbered(n)) for n in range(9)
        ]
        await asyncio.gather(*writes, return_exceptions=True)
    assert numbers(record) == [0, 3, 6]
    assert record.verify().ok


@pytest.mark.parametrize("went_through", [True, False])
@pytest.mark.parametrize("doubtful", [0, 1])
async def test_the_chain_survives_a_commit_that_reported_failure(
    record, monkeypatch, went_through, doubtful
):
    def fail(dialect, connection):
        connection.commit() if went_through else connection.rollback()
        raise sqlite3.OperationalError("disk I/O error")

    heard = []
    async with record.writer() as database:
        record.audit_log.subscribe(lambda event: heard.append(event.details["number"]))
        for number in range(3):
            if number != doubtful:
                await database.record(numbered(number))
                continue
            with monkeypatch.context() as patch, pytest.raises(Unavailable):
                patch.setattr(SQLiteDialect_pysqlite, "do_commit", fail)
                await database.record(numbered(number))
    expected = [n for n in range(3) if went_through or n != doubtful]
    assert numbers(record) == heard == expected
    assert record.verify().ok


async def test_a_broken_listener_does_not_stop_the_writer(record):
    async with record.writer() as database:
        record.audit_log.subscribe(lambda event: 1 / 0)
        await database.record(numbered(1))
        await database.record(numbered(2))
    assert numbers(record) == [1, 2]


async def test_two_writers_at_once_keep_separate_chains(record):
    async with record.writer() as first, record.writer() as second:
        for number in range(6):
            await (second if number % 2 else first).record(numbered(number))
    assert numbers(record) == [0, 2, 4, 1, 3, 5]
    assert record.verify().ok


async def test_times_follow_the_order_of_commits_unless_the_clock_was_set_back(record):
    start = now()
    offsets = [-5, -9, 3600, -1]
    await record.write(*(numbered(n, at=start + timedelta(seconds=n)) for n in offsets))
    first, late, ahead, corrected = (event["timestamp"] for event in record.events())
    assert first == late < corrected < ahead


async def test_any_text_is_stored_as_one_printable_line(record):
    text = 'a\n{"event":"forged"}\r\x1b[2J\x9b\x7f\u202e\u2028\0é'
    await record.write(Event("x", "default", details={"text": text, "odd": ["\ud800", 1e999]}))
    line = record.export()[0].removesuffix("\n")
    assert line.isascii() and line.isprintable()
    assert json.loads(line)["details"] == {"text": text, "odd": ["?", "inf"]}
    assert record.verify().ok


async def test_a_step_whose_event_cannot_be_stored_is_not_kept(record):
    def step(transaction):
        transaction.connection.execute(insert(installation), {"name": "step", "value": "done"})
        transaction.record(numbered(2))

    async with record.writer() as database:
        await database.record(numbered(1))
        record.sql("CREATE TRIGGER jam BEFORE INSERT ON events BEGIN SELECT RAISE(FAIL, 'x'); END")
        with pytest.raises(Unavailable):
            await database.write(step)
        record.sql("DROP TRIGGER jam")
        await database.write(step)
    assert numbers(record) == [1, 2]
    assert record.verify().ok
