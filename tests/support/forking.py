"""Starts a gateway by forking a process that has already imported the server.

Imports are three quarters of a start. The gateway is still a process of its own, which holds
nothing of the test's or of an earlier gateway's.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import wait
from pkgutil import resolve_name

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "gateway.server.process",
        "gateway.sandboxes.backends.docker.backend",
        "alembic.command",
        "sqlalchemy.dialects.postgresql.psycopg",
        "psycopg",
        # Not Callgate's commands, whose consoles read the environment when they are imported.
        "rich.console",
        "typer",
        # multiprocessing imports the main module again in each child.
        "pytest",
    ]
)
# Only one thread can read a child's exit code, and starting a child reads those of the others.
_reaping = threading.Lock()


class Forked:
    """Runs `main`, given as "module:function". It has the methods of `Popen` that tests use."""

    def __init__(self, main, arguments, *, cwd, env, stdout, stderr):
        """`stdout` and `stderr` are the paths of files to append to."""
        self.args = ["callgate", *arguments]
        given = (main, self.args, cwd, env, stdout, stderr)
        self._process = _FORKS.Process(target=_run, args=given, daemon=True)
        with _reaping:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _reaping:
            return self._process.exitcode

    def wait(self, timeout=None):
        if self.poll() is None and not wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _network():
    with suppress(OSError):
        return os.readlink("/proc/thread-self/ns/net")
    return None


_FIRST_NETWORK = _network()


def can_fork(env):
    """False if `env` would change how an interpreter starts, which a fork has already done.

    Also in a cluster's network namespace: every fork is in the one where the first was asked for.
    """
    if _network() != _FIRST_NETWORK:
        return False
    changed = (name for name, _ in env.items() ^ os.environ.items())
    return not any(name.startswith(("PYTHON", "LD_", "TZ")) for name in changed)


def _run(main, argv, cwd, env, stdout, stderr):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, path in ((1, stdout), (2, stderr)):
        with open(path, "a") as file:
            os.dup2(file.fileno(), number)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Or it could not start children with multiprocessing.
    multiprocessing.current_process().daemon = False
    sys.argv = argv
    resolve_name(main)()
