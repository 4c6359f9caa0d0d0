"""What holds a trial in: a thread under Landlock and seccomp, from which its shell is started.

The thread shares the trial's Landlock domain, so where signals are scoped it can signal exactly the
trial's processes. Elsewhere a trial runs alone, and every other process is one that can be spared.
"""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from runner import Json, kernel, seccomp
from runner.commands import Machine
from runner.traps import Listener, TrappedCall
from runner.trial_folders import WritableFolders

_KILL_TIMEOUT_S = 30


class Confinement:
    """Serves one trial after another, but never two at once."""

    def __init__(self, machine: Machine, setup: Json, *, beside_jobs: bool) -> None:
        self.beside_jobs = beside_jobs
        self.folders = WritableFolders(setup)
        self.on_call: Callable[[TrappedCall], None] | None = None
        self._processes = machine.processes
        program = seccomp.for_trial(beside_jobs=beside_jobs)

        def confine() -> int:
            self.folders.restrict_this_thread()
            return kernel.filter_calls(program)

        self.thread = kernel.SpawningThread()
        try:
            self._listener = Listener(machine.loop, self.thread.call(confine), self._trapped)
        except Exception:
            self.thread.close()
            raise

    def close(self) -> None:
        self._listener.close()
        self.thread.close()

    def is_occupied(self) -> bool:
        others = self._processes.others()
        return bool(others and self.thread.call(lambda: any(map(_can_signal, others))))

    def kill(self) -> None:
        """Returns once every process in it is gone. No fork can outrun a signal that is to all."""
        deadline = time.monotonic() + _KILL_TIMEOUT_S
        while self.is_occupied():
            if time.monotonic() > deadline:
                sys.exit("a trial's processes could not be killed")
            self.thread.call(_kill_all_in_reach)
            time.sleep(0.001)

    def _trapped(self, call: TrappedCall) -> None:
        if self.on_call:
            self.on_call(call)
        else:
            # A warm shell is starting. It opens a few devices, and may look for nscd.
            call.resumes = call.name in ("open", "openat")
            if not call.resumes:
                raise PermissionError


def _can_signal(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _kill_all_in_reach() -> int:
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    return 0
