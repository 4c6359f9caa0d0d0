"""Debian's PgBouncer, on loopback. It is unpacked, since installing it would start a service."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import psycopg
from sqlalchemy import make_url

from tests.support.gateway import PATIENCE_S, eventually
from tests.support.ports import free_port
from tests.support.postgres import NOBODY

_PACKAGES = ("pgbouncer", "libc-ares2", "libevent-2.1-7")


def _program():
    """Its path, and its environment."""
    if installed := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"):
        return installed, {}
    cache = platformdirs.site_cache_path if NOBODY else platformdirs.user_cache_path
    prefix = cache("callgate", ensure_exists=True) / "pgbouncer"
    program = prefix / "usr/sbin/pgbouncer"
    with prefix.with_suffix(".lock").open("w") as lock, tempfile.TemporaryDirectory() as folder:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            subprocess.run(["apt-get", "update", "-qq"], check=False)
            download = ["apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root", *_PACKAGES]
            subprocess.run(download, cwd=folder, check=True)
            for package in Path(folder).glob("*.deb"):
                subprocess.run(["dpkg-deb", "-x", package, prefix], check=True)
            (prefix / "installed").touch()
    return program, {"LD_LIBRARY_PATH": ":".join(map(str, prefix.glob("usr/lib/*-linux-gnu")))}


@dataclass
class PgBouncer:
    url: str

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True

    def warm_up(self, connections):
        with ExitStack() as stack, suppress(psycopg.Error):  # Statement mode has no transactions.
            for _ in range(connections):
                stack.enter_context(psycopg.connect(self.url)).execute("SELECT 1")

    def set(self, name, value):
        with psycopg.connect(self.url, dbname="pgbouncer", autocommit=True) as console:
            console.execute(f"SET {name} = '{value}'")


@contextmanager
def running_pgbouncer(database_url, settings):
    (program, environment), behind, port = _program(), make_url(database_url), free_port()
    with tempfile.TemporaryDirectory(prefix="callgate-pgbouncer-") as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text(f'"{behind.username}" ""\n')
        Path(folder, "ini").write_text(
            f"[databases]\n* = host={behind.host} port={behind.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = trust\n"
            f"auth_file = users\nadmin_users = {behind.username}\n{settings}\n"
        )
        process = subprocess.Popen([program, "ini"], cwd=folder, env=environment, **NOBODY)
        try:
            pooler = PgBouncer(behind.set(port=port).render_as_string())
            eventually(pooler.answers)
            yield pooler
        finally:
            process.kill()
            process.wait(PATIENCE_S)
