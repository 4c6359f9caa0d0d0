"""A real database with a real journal, for tests of the record."""

import json
import sqlite3
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from gateway.audit.config import AuditConfig
from gateway.audit.export import export
from gateway.audit.filters import EventFilter
from gateway.audit.keys import load_keyring
from gateway.audit.log import open_audit_log
from gateway.audit.redaction import Redactor
from gateway.audit.verification import Verification
from gateway.core.events import Event
from gateway.store.database import open_database
from gateway.store.engine import database_location
from gateway.store.read_only import snapshot


def numbered(number, **fields):
    defaults = {"principal": "agent", "session_id": "ses_1", "call_id": f"call_{number}"}
    fields = {"name": "call.received", "tenant": "default", **defaults, **fields}
    return Event(details={"number": number}, **fields)


@dataclass
class Record:
    state_dir: Path
    config: AuditConfig | None = None

    @property
    def url(self):
        return database_location(None, self.state_dir)

    @property
    def keyring(self):
        return load_keyring(self.config or AuditConfig(), self.state_dir)

    @asynccontextmanager
    async def writer(self):
        """One run of a gateway."""
        self.audit_log = open_audit_log(self.config or AuditConfig(), self.state_dir, Redactor())
        async with open_database(self.url, self.audit_log) as database:
            yield database

    async def write(self, *events):
        async with self.writer() as database:
            await database.record(*events)

    def sql(self, script):
        with closing(sqlite3.connect(self.url.database)) as connection:
            connection.executescript(script)

    def verify(self, *heads):
        with snapshot(self.url) as connection:
            return Verification(connection, self.keyring, heads).run()

    def export(self, **wanted):
        lines = []
        with snapshot(self.url) as connection:
            export(connection, self.keyring, EventFilter(**wanted), lines.append)
        return lines

    def events(self):
        return [json.loads(line) for line in self.export()[:-1]]
