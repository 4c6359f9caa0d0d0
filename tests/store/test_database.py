"""Each test runs on SQLite and on PostgreSQL."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import insert, select, text

from gateway.audit.pruning import prune
from gateway.audit.verification import Verification
from gateway.calls.history.retention import forget_calls_ended_before
from gateway.calls.ledger import Ledger, Superseded
from gateway.calls.record import CallRecord
from gateway.core.calls import CallStatus
from gateway.core.errors import ConfigError
from gateway.core.identity import Principal
from gateway.core.values import new_id, now
from gateway.store import tables
from gateway.store.database import open_database
from gateway.store.paging import Window
from gateway.store.read_only import snapshot
from tests.support.record import numbered

AGENT = Principal(name="agent", role="agent", tenant="default")


def entry(key=None, **changes):
    fields = ("default", "agent", "ses_1", "Bash", {"command": "true"}, key, key and "same")
    return replace(CallRecord(new_id("call"), *fields, CallStatus.QUEUED, now()), **changes)


def nothing(*_):
    pass


def note(name):
    def work(transaction):
        transaction.connection.execute(insert(tables.installation), {"name": name, "value": ""})
        if name == "refused":
            raise ValueError(name)

    return work


async def test_the_migrations_make_exactly_the_tables_that_the_code_uses(database):
    def differences(connection):
        return compare_metadata(MigrationContext.configure(connection), tables.metadata)

    assert await database.read(differences) == []


async def test_a_commit_is_flushed_to_disk(database):
    if database.dialect.name == "sqlite":
        assert await database.row(text("PRAGMA journal_mode")) == ("wal",)
        assert await database.row(text("PRAGMA synchronous")) == (2,)
    else:
        assert await database.row(text("SHOW synchronous_commit")) == ("on",)


async def test_a_write_that_fails_leaves_nothing_and_spares_those_that_shared_its_commit(database):
    names = [*map(str, range(20)), "refused", *map(str, range(20, 40))]
    outcomes = await asyncio.gather(
        *(database.write(note(name)) for name in names), return_exceptions=True
    )
    assert [str(each) for each in outcomes if each is not None] == ["refused"]
    stored = {row.name for row in await database.rows(select(tables.installation))}
    assert stored == {"id", *names} - {"refused"}


async def test_a_database_from_a_later_version_is_refused(database, location, audit_log):
    future = text("UPDATE alembic_version SET version_num = '9999'")
    await database.write(lambda transaction: transaction.connection.execute(future))
    with pytest.raises(ConfigError, match="newer Callgate"):
        async with open_database(location, audit_log):
            pass


async def test_of_many_claims_on_a_key_one_wins(database):
    ledger, sent = Ledger(database), [entry("k") for _ in range(50)]
    stored = await asyncio.gather(*map(ledger.claim, sent))
    [winner] = [record for record, found in zip(sent, stored, strict=True) if found is record]
    assert {each.id for each in stored} == {winner.id}


async def test_a_step_is_taken_once(database):
    ledger = Ledger(database)
    queued = await ledger.claim(entry())
    await ledger.step(queued, nothing, status=CallStatus.RUNNING)
    with pytest.raises(Superseded):
        await ledger.step(queued, nothing, status=CallStatus.RUNNING)


async def test_any_text_comes_back_as_it_went_in(database):
    ledger = Ledger(database)
    sent = await ledger.claim(entry(input={"content": "a\x00b \U0001f600 '%s' \\ ?"}))
    assert await ledger.get(sent.id) == sent


async def test_pages_hold_each_of_a_tenants_calls_once(database):
    ledger = Ledger(database)
    ours = [(await ledger.claim(entry())).id for _ in range(7)]
    await ledger.claim(entry(tenant="other"))
    seen, after = [], None
    for _ in range(3):
        page = await ledger.list(AGENT, Window(after, 3))
        seen, after = [*seen, *(call.id for call in page.items)], page.next
    assert (seen, after) == (ours, None)


async def test_retention_frees_old_keys_but_keeps_an_uncertain_call(database):
    ledger = Ledger(database)
    for status in (CallStatus.COMPLETED, CallStatus.NEEDS_REVIEW):
        queued = await ledger.claim(entry(status.value))
        await ledger.step(queued, nothing, status=status, ended_at=now())
    await forget_calls_ended_before(database, now() + timedelta(seconds=1))
    assert [call.key for call in (await ledger.list(AGENT, Window())).items] == ["needs_review"]


async def test_the_chain_verifies_after_pruning_and_shows_a_change(database, location, audit_log):
    def verify():
        with snapshot(location) as connection:
            return Verification(connection, audit_log.keyring, ()).run()

    await database.record(*map(numbered, range(5)))
    assert await prune(database, audit_log.keyring, now()) == 5
    await database.record(*map(numbered, range(5, 9)))
    assert (verify().ok, verify().events) == (True, 4)
    dropping = text("DELETE FROM events WHERE seq = 7")
    await database.write(lambda transaction: transaction.connection.execute(dropping))
    assert not verify().ok
