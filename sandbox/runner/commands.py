"""One running command: its output, its deadline and the resource limits that it hits."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress

from runner import Json, wire
from runner.limits import Limits
from runner.loop import SelectLoop
from runner.output import Capture, OutputStore, SavedOutputs
from runner.pipes import Feed
from runner.processes import Processes
from runner.shells import Shell
from runner.state import MAX_STATE_BYTES
from runner.watchdog import Watchdog

# Output is streamed at this interval, so a quick command's output is sent only with its result.
_TICK_S = 0.05
_CHUNK = 64 * 1024
_F_GETPIPE_SZ = 1032


class Machine:
    """The event loop, process table, limits and saved outputs that all commands share."""

    def __init__(self, loop: SelectLoop) -> None:
        self.loop = loop
        self.processes = Processes(loop)
        self.limits = Limits()
        self.saved_outputs = SavedOutputs()
        self.watchdog = Watchdog(loop, self.processes, self.limits, self.make_room)

    def make_room(self) -> int | None:
        """Kills the largest process family, so that new processes can start. Returns its mark."""
        mark = self.processes.largest_family()
        if mark is not None:
            self.processes.kill(mark)
        return mark


class RunningCommand:
    """A command ends when its shell exits, even if other processes still hold its pipes."""

    def __init__(
        self,
        machine: Machine,
        shell: Shell,
        script: bytes,
        output_limit: int,
        store: OutputStore | None = None,
    ) -> None:
        self.end = "completed"
        self.code: int | None = None
        self.report = b""
        self.on_end: Callable[[], object] = lambda: None
        # Whether its timeout stands still while one of its connections waits for a person.
        self.waits_for_approvals = False
        self._machine = machine
        self._shell = shell
        self._output_limit = output_limit
        self._memory_kills = machine.limits.memory_kills.read()
        self._refused_forks = machine.limits.refused_forks.read()
        self._notes: list[str] = []
        self._deadline = self._last_tick = 0.0
        self._on_output: Callable[[int, bytes], None] | None = None
        self._streamed = self._killed_other = False
        self._stdout = Capture("stdout", output_limit, store or machine.saved_outputs.create)
        self._stderr = Capture("stderr", output_limit, store or machine.saved_outputs.create)
        self._pipes = {shell.stdout: self._stdout, shell.stderr: self._stderr}
        shell.on_exit = self._exited
        machine.watchdog.wake()
        Feed(machine.loop, shell.script, script)
        machine.loop.watch(shell.stdout, lambda: self._read(shell.stdout))
        machine.loop.watch(shell.stderr, lambda: self._read(shell.stderr))

    def supervise(self, timeout_s: float, on_output: Callable[[int, bytes], None] | None) -> None:
        self._last_tick = time.monotonic()
        self._deadline = self._last_tick + timeout_s
        self._on_output = on_output
        self._machine.loop.after(min(_TICK_S, timeout_s), self._tick)

    def kill(self, end: str) -> None:
        if self._machine.processes.is_running(self._shell.pid) and self.end == "completed":
            self.end = end
        self._machine.processes.kill(self._shell.mark, self._shell.pid)

    def take_output(self) -> Json:
        """The output since the last call. stdout and stderr may use each other's unused quota."""
        half, final = self._output_limit // 2, self.code is not None
        stdout_room = self._output_limit - min(self._stderr.size, half)
        stderr_room = self._output_limit - min(self._stdout.size, half)
        stdout, stdout_cut = self._stdout.take(stdout_room, final=final)
        stderr, stderr_cut = self._stderr.take(stderr_room, final=final)
        notes, self._notes = self._notes, []
        limits = self._machine.limits
        if (self.code or "No space left" in stderr) and limits.scratch_is_full():
            notes.append(limits.scratch_note())
        cut = stdout_cut or stderr_cut
        return {"stdout": stdout, "stderr": stderr, "truncated": cut, "notes": notes}

    def _read(self, fd: int, size: int = _CHUNK) -> None:
        data = os.read(fd, size)
        if not data:
            self._machine.loop.unwatch(fd)
            del self._pipes[fd]
            os.close(fd)
        elif self.code is None:
            self._pipes[fd].add(data)
        # Once the shell has exited, output is discarded. Closing the pipe would kill leftover jobs.

    def _read_report(self) -> None:
        with suppress(BlockingIOError):
            data = os.read(self._shell.report, _CHUNK)
            self.report = (self.report + data)[-4 * MAX_STATE_BYTES :]

    def _tick(self) -> None:
        # The report pipe is not watched, because bash writes it a line at a time. It is drained
        # here so that a report larger than the pipe does not block the shell.
        self._read_report()
        self._stream()
        before, self._last_tick = self._last_tick, time.monotonic()
        if self.waits_for_approvals and self._shell.mark in self._machine.processes.held:
            self._deadline += self._last_tick - before
        remaining = self._deadline - self._last_tick
        if remaining <= 0:
            self.kill("timed_out")
        else:
            self._free_process_slots()
            self._machine.loop.after(min(_TICK_S, remaining), self._tick)

    def _free_process_slots(self) -> None:
        """Makes room at the process limit, or bash would retry each fork for many seconds."""
        limits = self._machine.limits
        if limits.refused_forks.read() > self._refused_forks and limits.short_of_processes():
            self._make_room()

    def _make_room(self) -> None:
        self._killed_other |= self._machine.make_room() not in (None, self._shell.mark)

    def _stream(self) -> None:
        for kind, capture in ((wire.STDOUT, self._stdout), (wire.STDERR, self._stderr)):
            live = capture.take_live()
            if live and self._on_output:
                self._streamed = True
                self._on_output(kind, live)

    def _exited(self, code: int) -> None:
        self._machine.loop.cancel(self._tick)
        for fd in list(self._pipes):
            with suppress(BlockingIOError):
                self._read(fd, fcntl.fcntl(fd, _F_GETPIPE_SZ))
        self._read_report()
        os.close(self._shell.report)
        self.code = code
        self._note_limits()
        if self._streamed:
            self._stream()
        self._ended()

    def _ended(self) -> None:
        on_end, self.on_end = self.on_end, lambda: None
        on_end()

    def _note_limits(self) -> None:
        limits = self._machine.limits
        if limits.memory_kills.read() > self._memory_kills:
            self._notes.append(limits.memory_note())
        if limits.refused_forks.read() > self._refused_forks:
            self._free_process_slots()
            self._notes.append(limits.process_note(made_room=self._killed_other))
