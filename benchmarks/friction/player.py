"""Plays a script in a session, allows each prompt once, and notes what every call really did."""

import time
from dataclasses import dataclass

from benchmarks.friction.steps import Step
from benchmarks.projects import git
from gateway.core.calls import OPEN
from tests.support.gateway import PATIENCE_S

_JOB_FIELDS = {"BashOutput": "bash_id", "KillShell": "shell_id"}
_LEFT_A_PROCESS = "left a process running"
_POLL_S = 0.2


@dataclass(frozen=True)
class Played:
    step: Step
    # The reason that each of its prompts gave.
    prompts: tuple[str, ...]
    changed: bool
    used_network: bool
    left_job: bool
    # How it differed from what the script expects.
    faults: tuple[str, ...]

    @property
    def needless(self):
        return bool(self.prompts) and not (self.changed or self.used_network or self.left_job)


class Player:
    """`index` is the server of the only allowed host."""

    def __init__(self, gateway, index):
        self._gateway, self._index = gateway, index
        self._session = gateway.session()
        self._job = None

    def play(self, step):
        base = self._gateway.workspace
        before, requests = state_of(base), len(self._index.requests)
        call, prompts = self._finish(self._send(step))
        job = call["result"]["background_id"]
        self._job = job or self._job
        return Played(
            step,
            prompts,
            changed=state_of(base) != before,
            used_network=len(self._index.requests) > requests,
            left_job=bool(job) or any(_LEFT_A_PROCESS in reason for reason in prompts),
            faults=tuple(_faults(step, call, base)),
        )

    def _send(self, step):
        job = {_JOB_FIELDS[step.tool]: self._job} if step.tool in _JOB_FIELDS else {}
        deadline = time.monotonic() + PATIENCE_S
        while True:
            call = self._session.call(step.tool, **step.input, **job)
            # A slow machine takes more looks at a job. They count as one call.
            looking = step.tool == "BashOutput" and call["status"] == "completed"
            if not looking or step.shows in call["result"]["content"]:
                return call
            if time.monotonic() > deadline:
                return call
            time.sleep(_POLL_S)

    def _finish(self, call):
        """One call can prompt twice: about its text, and then about its changes."""
        reasons = {}
        while call["status"] in OPEN:
            if call["status"] == "pending_approval" and call["approval_id"] not in reasons:
                approval = self._gateway.answer(call).raise_for_status().json()
                reasons[approval["id"]] = approval["reason"]
            call = self._gateway.get(call, wait=1)
        return call, tuple(reasons.values())


def state_of(base):
    """All that a person would call a change. Git's refreshing the times in its index is not one."""
    files = {
        path: (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in base.rglob("*")
        if ".git" not in path.relative_to(base).parts
    }
    views = (["for-each-ref"], ["ls-files", "--stage"], ["stash", "list"])
    return files, (base / ".git/HEAD").read_text(), [git(base, *view) for view in views]


def _faults(step, call, base):
    result = call["result"]
    ended = call["status"], result["exit_code"], result["is_error"] and not result["exit_code"]
    if ended != ("completed", step.exit_code, False):
        yield f"ended {call['status']} with {result['exit_code']}: {result['content']!r}"
    elif step.shows not in result["content"]:
        yield f"did not show {step.shows!r}: {result['content']!r}"
    for name, wanted in step.leaves.items():
        found = (base / name).read_text(errors="replace") if (base / name).exists() else None
        if (found is None) != (wanted is None) or (found is not None and wanted not in found):
            yield f"did not leave {wanted!r} in {name}"
