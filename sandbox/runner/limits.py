"""Detects when the sandbox hits a resource limit, and words the note that tells the model."""

from __future__ import annotations

import os
import resource
from contextlib import suppress

from runner import SCRATCH, Json
from runner.checkup import counts_only_own_processes, ignored_limits

# Leaves room for a shell, a pipeline and a file tool.
_SPARE_PROCESSES = 8


class _Counter:
    """A number in a cgroup file, found by its v2 or v1 name. It reads as 0 if there is none."""

    def __init__(self, label: bytes, *names: str) -> None:
        # How often the watchdog has acted in the cgroup's place.
        self.stood_in = 0
        self._label = label
        self._fd = -1
        for name in names:
            with suppress(OSError):
                self._fd = os.open(f"/sys/fs/cgroup/{name}", os.O_RDONLY)
                break

    def disregard_cgroup(self) -> None:
        """A cgroup without the sandbox's limit may count other programs too."""
        with suppress(OSError):
            os.close(self._fd)
        self._fd = -1

    def read(self) -> int:
        try:
            text = os.pread(self._fd, 512, 0)
            return int(text[text.index(self._label) + len(self._label) :].split()[0])
        except (OSError, ValueError):
            return self.stood_in


class Limits:
    def __init__(self) -> None:
        # The configured limits as the gateway sent them, and those that are the watchdog's job.
        self.stated: Json = {}
        self.watched: set[str] = set()
        self.memory_kills = _Counter(b"oom_kill ", "memory.events", "memory/memory.oom_control")
        self.refused_forks = _Counter(b"max ", "pids.events", "pids/pids.events")
        self._tasks = _Counter(b"", "pids.current", "pids/pids.current")
        self._max_tasks = _Counter(b"", "pids.max", "pids/pids.max")

    def state(self, limits: Json) -> None:
        self.stated, self.watched = limits, set(ignored_limits(limits)) - {"cpus"}
        if "memory_mb" in self.watched:
            self.memory_kills.disregard_cgroup()
        if "processes" in self.watched:
            for counter in (self.refused_forks, self._tasks, self._max_tasks):
                counter.disregard_cgroup()
            if counts_only_own_processes():
                # A fork bomb outruns the watchdog. With slack, it still sees the limit passed.
                with suppress(ValueError):
                    resource.setrlimit(resource.RLIMIT_NPROC, (2 * limits["processes"],) * 2)

    def short_of_processes(self) -> bool:
        return 0 < self._max_tasks.read() <= self._tasks.read() + _SPARE_PROCESSES

    def scratch_is_full(self) -> bool:
        scratch = os.statvfs(SCRATCH)
        return scratch.f_bavail == 0 or (scratch.f_files > 0 and scratch.f_favail == 0)

    def memory_note(self) -> str:
        return (
            f"The sandbox reached its memory limit{self._figure('memory_mb', ' MB')}, and a "
            "process was killed. Work on less at a time, or with fewer parallel jobs."
        )

    def process_note(self, *, made_room: bool) -> str:
        room = " The job with the most processes was killed to make room." if made_room else ""
        return (
            f"The sandbox reached its process limit{self._figure('processes', '')}. "
            f"Run fewer processes and threads at once.{room}"
        )

    def scratch_note(self) -> str:
        return (
            f"{SCRATCH} is full: it reached its scratch space limit"
            f"{self._figure('scratch_mb', ' MB')}. Delete files there, or work in $HOME."
        )

    def _figure(self, name: str, unit: str) -> str:
        return f" of {self.stated[name]}{unit}" if self.stated.get(name) else ""
