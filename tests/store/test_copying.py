import sqlite3
from contextlib import closing

import pytest

from gateway.core.errors import CallgateError
from gateway.store.copying import copy_state
from gateway.store.engine import make_engine, sqlite_location
from gateway.store.migrate import migrate


def test_a_copy_leaves_another_programs_tables_alone(tmp_path):
    source, target = (sqlite_location(tmp_path / name) for name in ("ours.db", "theirs.db"))
    migrate(make_engine(source))
    with closing(sqlite3.connect(target.database)) as theirs:
        theirs.executescript(
            "CREATE TABLE installation (kept); INSERT INTO installation VALUES (1)"
        )
        with pytest.raises(CallgateError):
            copy_state(source, target)
        assert theirs.execute("SELECT kept FROM installation").fetchall() == [(1,)]
