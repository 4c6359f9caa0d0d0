"""Decides whether a trial can be confined as asked, and keeps what trials need between calls."""

from __future__ import annotations

from runner import Json, RequestRefused
from runner.commands import Machine
from runner.output import HeldOutputs
from runner.proxy import Proxy
from runner.shells import Shells

TYPE_CHECKING = False
if TYPE_CHECKING:
    from runner.confinement import Confinement
    from runner.trial import Trial

_SUPPORT_NEEDED = {"alone": 1, "beside_jobs": 2}


class Trials:
    """The rest of the trials' code is imported on first use, to keep the runner's start quick."""

    def __init__(self, machine: Machine, shells: Shells, proxy: Proxy) -> None:
        self.support = shells.trial_support
        self.held_outputs = HeldOutputs(machine.saved_outputs)
        self._machine = machine
        self._shells = shells
        self._proxy = proxy
        self._confinements: dict[str, Confinement] = {}
        self._latest: Trial | None = None
        # A gateway has asked about a trial, and has not sent it yet.
        self._announced = False

    def written(self) -> list[str] | None:
        """What the latest trial wrote, for a gateway that must take it back after a crash."""
        if self._announced:
            return []
        return self._latest.written() if self._latest else None

    def obstacles(self, setup: Json) -> Json:
        self._announced = not (self._latest and self._latest.command)
        unreadable = None
        if setup.get("trial_unreadable"):
            from runner.unreadable import find_unreadable

            unreadable = find_unreadable(setup)
        self._shells.keep_only_inert()
        return {"jobs": self._machine.processes.any_alive(), "unreadable": unreadable}

    def admit(self, request: Json, setup: Json) -> Trial:
        """Raises RequestRefused unless the request can run as a trial, in this turn of the loop."""
        kind = request["trial"]
        if kind not in _SUPPORT_NEEDED or self.support < _SUPPORT_NEEDED[kind]:
            raise RequestRefused("this kernel cannot confine such a trial")
        is_bash = request["implementation"] == "bash:bash"
        if not is_bash or request["confined"] or request["input"].get("run_in_background"):
            raise RequestRefused("only an ordinary foreground command can be a trial")
        if self._latest and self._latest.command:
            raise RequestRefused("another trial is running")
        self._shells.keep_only_inert()
        if kind == "alone" and self._machine.processes.any_alive():
            raise RequestRefused("a background job is running, so a trial would not be alone")
        try:
            confinement = self._confinement(kind, setup)
        except (OSError, RuntimeError) as error:
            raise RequestRefused(f"the trial could not be confined: {error}") from None
        from runner.trial import Trial

        self._proxy.accept_backlog()  # These are an earlier call's.
        outputs = self.held_outputs.store_for(request["id"])
        self._latest = Trial(self._machine, self._proxy, confinement, outputs)
        self._announced = False
        return self._latest

    def abort(self) -> None:
        """Kills a running trial and ends its attempt. Its unopened connections are dropped."""
        command = self._latest and self._latest.command
        if command:
            command.kill("interrupted")
            self._proxy.end_trial(forward=False)
            self._machine.processes.deliver_exits()
            command.settle()

    def _confinement(self, kind: str, setup: Json) -> Confinement:
        if kind in self._confinements and not self._confinements[kind].folders.fit(setup):
            outdated = self._confinements.pop(kind)
            self._shells.discard(outdated.thread)
            outdated.close()
        if kind not in self._confinements:
            from runner.confinement import Confinement

            beside_jobs = kind == "beside_jobs"
            self._confinements[kind] = Confinement(self._machine, setup, beside_jobs=beside_jobs)
        return self._confinements[kind]
