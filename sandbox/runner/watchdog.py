"""Stands in for the limits on memory and processes, where the engine ignores them.

It looks several times a second, so a program can pass a limit for a moment.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from runner import SCRATCH
from runner.limits import Limits
from runner.loop import SelectLoop
from runner.processes import Processes

_LOOK_EVERY_S = 0.05
# It waits this many times as long as a look took, which bounds its share of a CPU.
_REST = 20
_LONGEST_REST_S = 1
_FORKED_WITHOUT_EXEC = 0x40
_FEW_FAULTS = 32
_PAGE = os.sysconf("SC_PAGE_SIZE")


class Watchdog:
    def __init__(
        self,
        loop: SelectLoop,
        processes: Processes,
        limits: Limits,
        make_room: Callable[[], object],
    ) -> None:
        self._loop = loop
        self._processes = processes
        self._limits = limits
        self._make_room = make_room
        self._awake = False
        # gVisor counts a shared page for each process. Its memory is limited from outside.
        self._can_apportion = os.path.exists("/proc/self/smaps_rollup")

    def wake(self) -> None:
        """It sleeps again once the agent has no process."""
        if self._limits.watched and not self._awake:
            self._awake = True
            self._loop.after(_LOOK_EVERY_S, self._look)

    def _look(self) -> None:
        began, limits = time.thread_time(), self._limits
        try:
            pids = self._processes.others()
            self._awake = bool(pids)
            usage = {pid: _usage(pid) for pid in pids}
            tasks = sum(threads for threads, _ in usage.values())
            if "processes" in limits.watched and tasks > limits.stated["processes"]:
                limits.refused_forks.stood_in += 1
                self._make_room()
            elif "memory_mb" in limits.watched and usage and self._can_apportion:
                self._bound_memory({pid: size for pid, (_, size) in usage.items() if size})
        finally:
            if self._awake:
                rest_s = min(_REST * (time.thread_time() - began), _LONGEST_REST_S)
                self._loop.after(max(_LOOK_EVERY_S, rest_s), self._look)

    def _bound_memory(self, resident: dict[int, int]) -> None:
        scratch = os.statvfs(SCRATCH)
        room = self._limits.stated["memory_mb"] << 20
        if self._limits.stated["scratch_mb"]:
            in_scratch = (scratch.f_blocks - scratch.f_bfree) * scratch.f_frsize
            # On Kubernetes the size that /tmp shows may be the node's.
            room -= min(in_scratch, self._limits.stated["scratch_mb"] << 20)
        if sum(resident.values()) <= room:
            return
        # That sum counted files' pages, and shared pages once for each process.
        own = {pid: _own_share(pid, size) for pid, size in resident.items()}
        if sum(own.values()) > room:
            # A page that changed hands during the look was counted for both.
            own = {pid: min(size, _own_share(pid, resident[pid])) for pid, size in own.items()}
        while sum(own.values()) > room:
            largest = max(own, key=own.__getitem__)
            del own[largest]
            self._limits.memory_kills.stood_in += 1
            with suppress(OSError):
                os.kill(largest, signal.SIGKILL)


def _usage(pid: int) -> tuple[int, int]:
    """Its threads, and its resident bytes."""
    with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
        fields = stat.read(1024).rpartition(b")")[2].split()
        # Between `vfork` and `exec`, a child shows all of its parent's memory as its own.
        is_borrowing = int(fields[6]) & _FORKED_WITHOUT_EXEC and int(fields[7]) < _FEW_FAULTS
        return int(fields[17]), 0 if is_borrowing else int(fields[21]) * _PAGE
    return 0, 0


def _own_share(pid: int, resident: int) -> int:
    """A process that hides its maps is charged for everything that it has resident."""
    try:
        with open(f"/proc/{pid}/smaps_rollup", "rb") as rollup:
            found = rollup.readlines()
    except ProcessLookupError:
        return 0
    except OSError:
        return resident if os.path.exists(f"/proc/{pid}") else 0
    # Before Linux 5.3 there is only the total.
    lines = [line for line in found if line.startswith((b"Pss_Anon:", b"Pss_Shmem:"))]
    lines = lines or [line for line in found if line.startswith(b"Pss:")]
    return sum(int(line.split()[1]) << 10 for line in lines)
