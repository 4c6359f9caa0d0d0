"""Reaps child processes, and finds everything that one of them started.

Each child gets a unique "mark": other value of RLIMIT_LOCKS, a limit that Linux no longer uses.
Descendants keep the mark through `setsid`, `nohup`, a double fork and `env -i`, and cannot raise
it. The processes that share a mark are a "family".

A process could lower its mark to an earlier family's, to pass for another call. So a second unused
limit, the "seal", falls as marks rise, and lowering either one leaves a pair that no family has.
"""

from __future__ import annotations

import os
import resource
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from runner.loop import SelectLoop

RLIMIT_LOCKS = 10
# It binds only real-time threads, which a sandbox cannot have.
_RLIMIT_RTTIME = 15
_FIRST_MARK = 1 << 30
_MARK_PLUS_SEAL = (1 << 31) - 1
_CALLS_KEPT = 1024
_KILL_TIMEOUT_S = 2
_MAX_LOOKS = 20


class Processes:
    def __init__(self, loop: SelectLoop) -> None:
        self._on_exit: dict[int, Callable[[int], object]] = {}
        self._exited: list[tuple[Callable[[int], object], int]] = []
        self._marks: dict[int, int] = {}
        self._next_mark = _FIRST_MARK
        # The marks of the runner's own helpers (warm shells and workers), which are not the
        # agent's.
        self.idle: set[int] = set()
        # The families whose connections wait for a person.
        self.held: set[int] = set()
        # The pids of processes that the engine started to bring a gateway's stream.
        self.visitors: set[int] = set()
        self._calls: dict[int, str] = {}
        self._prune_at = _CALLS_KEPT
        self._wakeups, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        loop.watch(self._wakeups, self._report_exits)

    def adopt(self, pid: int, on_exit: Callable[[int], object]) -> int:
        """Marks a child that has not forked yet, and returns the mark.

        `on_exit` gets the exit status as bash reports it: 128 + N for signal N.
        """
        self._on_exit[pid] = on_exit
        mark = self._marks[pid] = self._next_mark
        self._next_mark += 1
        with suppress(OSError):
            resource.prlimit(pid, RLIMIT_LOCKS, (mark, mark))
            resource.prlimit(pid, _RLIMIT_RTTIME, (_MARK_PLUS_SEAL - mark,) * 2)
        return mark

    def assign(self, mark: int, call_id: str | None) -> None:
        """Says which call a family works for."""
        if len(self._calls) >= self._prune_at:
            alive = self.families()
            self._calls = {each: call for each, call in self._calls.items() if each in alive}
            self._prune_at = len(self._calls) + _CALLS_KEPT
        if call_id:
            self._calls[mark] = call_id

    def call_of(self, mark: int | None) -> str:
        return self._calls.get(mark or 0, "")

    def is_running(self, pid: int) -> bool:
        self._reap()
        return pid in self._on_exit

    def kill(self, mark: int, leader: int | None = None) -> None:
        """Kills a family, and any process that lowered its mark, and waits until they are gone."""
        deadline = time.monotonic() + _KILL_TIMEOUT_S
        if leader is not None and leader in self._on_exit:
            _signal(-leader, signal.SIGKILL)
        while time.monotonic() < deadline:
            marks = _live_processes()
            family = [pid for pid, other in marks if other == mark or self._is_lowered(other)]
            if not family:
                break
            # Stop them all first, so that none can fork into the slot that another's death frees.
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for pid in family:
                    _signal(pid, number)
            time.sleep(0.001)
        self._reap()

    def kill_all(self) -> None:
        _signal(-1, signal.SIGKILL)

    def others(self) -> list[int]:
        """The pids of all but the runner and its helpers, with zombies.

        Forking and exiting cannot empty this list. Each process descends from a child of the
        runner, and that child is listed until the runner reaps it.
        """
        self._reap()
        pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
        pids = (pid for pid in pids if pid != 1 and pid not in self.visitors)
        return [pid for pid in pids if self._marks.get(pid) not in self.idle]

    def alive(self) -> list[int]:
        """The pids of the agent's live processes."""
        return [pid for pid, mark in _live_processes() if mark not in self.idle]

    def any_alive(self) -> bool:
        """Whether the agent has a process. If zombies keep appearing, something is making them."""
        for _ in range(_MAX_LOOKS):
            others = self.others()
            if not others or any(map(_is_alive, others)):
                return bool(others)
        return True

    def deliver_exits(self) -> None:
        self._reap()
        while self._exited:
            on_exit, code = self._exited.pop(0)
            on_exit(code)

    def families(self) -> dict[int, int]:
        """The number of the agent's live processes with each mark."""
        sizes: dict[int, int] = {}
        for _, mark in _live_processes():
            if mark not in self.idle:
                sizes[mark] = sizes.get(mark, 0) + 1
        return sizes

    def largest_family(self) -> int | None:
        """The mark with the most threads, since threads count against the process limit too."""
        tasks: dict[int, int] = {}
        for pid, mark in _live_processes():
            with suppress(OSError):
                tasks[mark] = tasks.get(mark, 0) + len(os.listdir(f"/proc/{pid}/task"))
        return max(tasks.keys() - self.idle, key=tasks.__getitem__, default=None)

    def _is_lowered(self, mark: int) -> bool:
        return 0 <= mark < _FIRST_MARK

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if pid in self._on_exit:
                    del self._marks[pid]
                    code = os.waitstatus_to_exitcode(status)
                    self._exited.append((self._on_exit.pop(pid), code if code >= 0 else 128 - code))

    def _report_exits(self) -> None:
        os.read(self._wakeups, 4096)
        self.deliver_exits()


def sealed_mark(pid: int) -> int | None:
    """The mark that the process inherited. None if it has been changed since."""
    with suppress(OSError):
        mark = resource.prlimit(pid, RLIMIT_LOCKS)[1]
        if mark + resource.prlimit(pid, _RLIMIT_RTTIME)[1] == _MARK_PLUS_SEAL:
            return mark
    return None


def _live_processes() -> list[tuple[int, int]]:
    """The pid and mark of every process except the runner and zombies."""
    found = []
    for name in os.listdir("/proc"):
        if name.isdigit() and name != "1" and _is_alive(int(name)):
            with suppress(OSError):
                found.append((int(name), resource.prlimit(int(name), RLIMIT_LOCKS)[1]))
    return found


def _is_alive(pid: int) -> bool:
    with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
        fields = stat.read(1024).rpartition(b")")[2].split()
        state, threads = fields[0], int(fields[17])
        return state != b"Z" or threads > 1
    return False


def _signal(pid: int, number: int) -> None:
    with suppress(OSError):
        os.kill(pid, number)
