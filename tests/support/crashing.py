"""`callgate`, with a trap before and after each step of a call's life.

A test arms one by writing `trap.json` in the working directory. The product has no such switch.
"""

import functools
import inspect
import json
import os
import signal
from pathlib import Path

import docker

from gateway.calls.approvals.service import Approvals
from gateway.calls.changes.journal import Journal
from gateway.calls.changes.landing import Lander
from gateway.calls.ledger import Ledger
from gateway.calls.transitions import Transitions
from gateway.cli.main import main
from gateway.policy.authorizer import CallAuthorizer
from gateway.sandboxes.channel import Runner
from gateway.sandboxes.stages.cloning import Cloner
from gateway.sessions.changes.git import Update
from gateway.sessions.changes.writing.swaps import Swaps

STEPS = {
    "claim": (Ledger, "claim"),
    "judge": (CallAuthorizer, "authorize"),
    "hold": (Transitions, "hold"),
    "answer": (Approvals, "answer"),
    "recheck": (CallAuthorizer, "recheck"),
    "start": (Transitions, "start"),
    "run": (Runner, "run"),
    "take": (Lander, "land"),
    "journal": (Journal, "begin"),
    "hold-changes": (Transitions, "hold_changes"),
    "journal-approved": (Journal, "begin_approved"),
    "apply": (Journal, "apply"),
    "end": (Transitions, "end"),
}
# Not every call comes to these.
STAGING_STEPS = {
    "sealing a stage": (Cloner, "seal"),
    "commit": (Journal, "commit"),
    "a swap": (Swaps, "take"),
    "moving refs": (Update, "commit"),
}
TRAP = Path("trap.json")


def _spring(point):
    trap = json.loads(TRAP.read_text()) if TRAP.exists() else {}
    if trap.get("point") != point:
        return
    TRAP.unlink()
    for container_id in trap["containers"]:
        docker.from_env().api.kill(container_id)
    if trap["gateway"]:
        os.kill(os.getpid(), signal.SIGKILL)


def _trapped(name, step):
    @functools.wraps(step)
    async def trapped(*arguments, **options):
        _spring(f"before {name}")
        result = await step(*arguments, **options)
        _spring(f"after {name}")
        return result

    def trapped_blocking(*arguments, **options):
        _spring(f"before {name}")
        result = step(*arguments, **options)
        _spring(f"after {name}")
        return result

    return trapped if inspect.iscoroutinefunction(step) else trapped_blocking


if __name__ == "__main__":
    for name, (owner, method) in (STEPS | STAGING_STEPS).items():
        setattr(owner, method, _trapped(name, getattr(owner, method)))
    main()
