import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from gateway.core.events import Event
from gateway.store.database import open_database
from gateway.store.engine import sqlite_location


@pytest.mark.parametrize("system", ["with fallocate", "without"])
async def test_commits_take_no_new_space_and_outlast_a_crash(
    tmp_path, audit_log, monkeypatch, system
):
    if system == "without":
        monkeypatch.delattr(os, "posix_fallocate", raising=False)
    log = tmp_path / "db-wal"
    async with open_database(sqlite_location(tmp_path / "db"), audit_log) as database:
        before = log.stat()
        for _ in range(20):
            await database.record(Event("test.noted", "tenant"))
        assert log.stat().st_size == before.st_size <= before.st_blocks * 512
        for name in ("db", "db-wal"):
            shutil.copyfile(tmp_path / name, tmp_path / f"crashed-{name}")
    assert not log.exists()
    with closing(sqlite3.connect(tmp_path / "crashed-db")) as crashed:
        count = "SELECT count(*) FROM events WHERE event = 'test.noted'"
        assert crashed.execute(count).fetchone() == (20,)
