"""A real PostgreSQL of the tests' own, on loopback."""

import asyncio
import fcntl
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
import psycopg

from tests.support.gateway import PATIENCE_S, eventually
from tests.support.needs import require
from tests.support.ports import free_port

# PostgreSQL refuses to run as root.
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def _programs():
    """Debian's if it is installed, else conda-forge's."""
    for initdb in Path("/usr/lib/postgresql").glob("*/bin/initdb"):
        return initdb.parent
    cache = platformdirs.site_cache_path if NOBODY else platformdirs.user_cache_path
    folder = cache("callgate", ensure_exists=True)
    prefix = folder / "postgresql"
    with (folder / "postgresql.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            asyncio.run(_install(prefix))
            (prefix / "installed").touch()
    return prefix / "bin"


async def _install(prefix):
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["postgresql>=15"], virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=False)


class Postgres:
    def __init__(self, folder):
        self.port = free_port()
        self._folder = folder
        self._programs = _programs()
        self._process = None
        if NOBODY:
            shutil.chown(folder, NOBODY["user"])
        initdb = [self._programs / "initdb", "-D", "data", "-U", "callgate", "-E", "UTF8"]
        subprocess.run(
            [*initdb, "--auth=trust", "--no-sync", "--no-locale"],
            cwd=folder,
            check=True,
            capture_output=True,
            **NOBODY,
        )

    def start(self):
        options = ["-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        with Path(self._folder, "log").open("a") as log:
            self._process = subprocess.Popen(
                [self._programs / "postgres", "-D", "data", *options],
                cwd=self._folder,
                stderr=log,
                **NOBODY,
            )
        eventually(self._answers)

    def _answers(self):
        assert self._process.poll() is None, Path(self._folder, "log").read_text()
        with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
            return True

    def crash(self):
        """No checkpoint and no goodbye: the next start recovers from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(PATIENCE_S)

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://callgate@127.0.0.1:{self.port}/{name}"


@contextmanager
def running_postgres():
    require("postgres")
    # Not under pytest's own folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="callgate-postgres-") as folder:
        server = Postgres(folder)
        server.start()
        try:
            yield server
        finally:
            server.crash()
