"""One trial: a command whose effects stay in the sandbox, and which leaves no process behind."""

from __future__ import annotations

import time
from collections.abc import Callable

from runner import Json, trial_files, trial_sockets
from runner.commands import Machine, RunningCommand
from runner.confinement import Confinement
from runner.output import OutputStore
from runner.proxy import Proxy
from runner.shells import Shell
from runner.traps import TrappedCall
from runner.trial_writes import Written

# For helpers that end by themselves, such as git's maintenance and Python's resource tracker.
_GRACE_S = 0.3
_POLL_S = 0.002


class Trial:
    def __init__(
        self, machine: Machine, proxy: Proxy, confinement: Confinement, outputs: OutputStore
    ) -> None:
        self.machine = machine
        self.confinement = confinement
        self.outputs = outputs
        self.command: TrialCommand | None = None
        self.overreach: str | None = None
        self._proxy = proxy
        self._written = Written(confinement.folders)

    def start(self, shell: Shell, script: bytes, output_limit: int) -> RunningCommand:
        """Call this in the turn of the loop that took the shell, which may be running already."""
        self.command = TrialCommand(self, shell, script, output_limit)
        self._proxy.trial_is_alone = not self.confinement.beside_jobs
        self.confinement.on_call = self._trapped
        return self.command

    def end(self) -> None:
        """Its processes must be gone."""
        self.command = self.confinement.on_call = None
        self._proxy.end_trial()

    def findings(self) -> Json:
        found: Json = {"overreach": self.overreach} if self.overreach else {}
        if self.confinement.beside_jobs:
            found["written"] = self.written()
        return found

    def written(self) -> list[str] | None:
        """None if any change in the copy may be its own."""
        return self._written.report() if self.confinement.beside_jobs else None

    def _trapped(self, call: TrappedCall) -> None:
        folders = self.confinement.folders
        if call.name in ("link", "linkat"):
            self._written.note(trial_files.link(call, folders))
        elif "utime" in call.name:
            trial_files.change_times(call, folders)
        elif "chmod" in call.name:
            if changed := trial_files.change_mode(call, folders):
                self._written.note(changed)
        elif call.name == "connect":
            try:
                trial_sockets.connect(call, self._proxy)
            except trial_sockets.Overreach:
                self._stop_at_socket()
        elif call.name == "listen":
            self._stop_at_socket()  # A job could connect to it.
        else:
            self._written.note_call(call)
            call.resumes = True

    def _stop_at_socket(self) -> None:
        self.overreach = "socket"
        self.confinement.kill()


class TrialCommand(RunningCommand):
    """It streams nothing, and ends only when all of its processes have."""

    def __init__(self, trial: Trial, shell: Shell, script: bytes, output_limit: int) -> None:
        super().__init__(trial.machine, shell, script, output_limit, trial.outputs)
        self._trial = trial
        self._grace_ends = 0.0

    def supervise(self, timeout_s: float, on_output: Callable[[int, bytes], None] | None) -> None:
        super().supervise(timeout_s, None)

    def kill(self, end: str) -> None:
        if self.end == "completed" and self._trial.confinement.is_occupied():
            self.end = end
        self._trial.confinement.kill()

    def _make_room(self) -> None:
        """A trial may not get a job killed."""
        if self._machine.processes.largest_family() == self._shell.mark:
            self._trial.confinement.kill()

    def _ended(self) -> None:
        self._grace_ends = time.monotonic() + _GRACE_S
        self.settle()

    def settle(self) -> None:
        """Ends the command if its shell has exited, and nothing is left or the grace is over."""
        if self.code is None or self._trial.command is not self:
            return
        if self._trial.confinement.is_occupied():
            if time.monotonic() < self._grace_ends:
                self._machine.loop.after(_POLL_S, self.settle)
                return
            self._trial.overreach = "process"
            self._trial.confinement.kill()
        self._trial.end()
        super()._ended()
