"""The state that each release made, as `record.py` saved it, and how to put it back."""

import fcntl
import gzip
import json
import os
import sqlite3
import tarfile
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psycopg

CHECKOUT = Path(__file__).resolve().parents[2]
MIGRATIONS = Path("gateway/store/migrations/versions")
RELEASES = Path(__file__).resolve().with_name("releases")


def extract(archive, folder):
    """Keeps modes, and as root owners too. Python before 3.11.4 has no filters."""
    archive.extraction_filter = getattr(tarfile, "tar_filter", None)
    archive.extractall(folder, numeric_owner=True)


def _json_lines(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


class Recording:
    """What one release left on one kind of database."""

    def __init__(self, folder):
        self.folder = folder
        self.database = folder.name
        self.name = f"{folder.parent.name}-{folder.name}"
        self.manifest = json.loads((folder / "manifest.json").read_bytes())
        self.config = (folder.parent / "gateway.toml").read_text()
        self.settings = json.loads((folder.parent / "settings.json").read_bytes())
        self.answers = _json_lines(folder / "answers.jsonl")
        self.export = folder / "export.jsonl"
        *self.events, _trailer = _json_lines(self.export)
        last = {event["writer"]: event for event in self.events}
        self.heads = [f"{each['writer']}:{each['seq']}:{each['mac']}" for each in last.values()]

    def call(self, call_id):
        return next(each["body"] for each in self.answers if each["body"].get("id") == call_id)

    def unpack_state(self, state_dir):
        with tarfile.open(self.folder / "state.tar.gz") as archive:
            extract(archive, state_dir)

    def unpack_backup(self, file):
        file.write_bytes(gzip.decompress((self.folder / "backup.db.gz").read_bytes()))
        return file

    def load_sqlite(self, file):
        with closing(sqlite3.connect(file)) as connection:
            connection.executescript(self._dump())

    def load_postgres(self, url):
        with psycopg.connect(url) as connection:
            connection.execute(self._dump())

    def _dump(self):
        return (self.folder / "database.sql").read_text(encoding="utf-8")

    @contextmanager
    def held(self):
        """Copies share an installation's id, so two at once would take each other's containers."""
        folder = Path(tempfile.gettempdir(), f"callgate-upgrade-{self.manifest['installation']}")
        with suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o755)  # Every user of the engine takes the same lock.
        lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)


def recordings():
    return [Recording(file.parent) for file in sorted(RELEASES.glob("*/*/manifest.json"))]
