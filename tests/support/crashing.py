"""`callgate`, with a trap before and after each step of a call's life.

A test arms one by writing `trap.json` in the working directory. The product has no such switch.
"""

import inspect
import json
import os
import signal
from contextlib import contextmanager, suppress
from functools import partial, wraps
from pathlib import Path

import docker
import httpx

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
# For `Gateway.main`.
WITH_TRAPS = f"{__name__}:with_traps"


def killed_at(gateway, point, send):
    """Calls `send`, which must come to that point, and then restarts the gateway."""
    (gateway.folder / TRAP).write_text(
        json.dumps({"point": point, "containers": [], "gateway": True})
    )
    with suppress(httpx.TransportError):
        send()
    assert gateway.process.wait(60) == -signal.SIGKILL
    gateway.start()


def _spring(point):
    trap = json.loads(TRAP.read_text()) if TRAP.exists() else {}
    if trap.get("point") != point:
        return
    TRAP.unlink()
    for container_id in trap["containers"]:
        docker.from_env().api.kill(container_id)
    if trap["gateway"]:
        os.kill(os.getpid(), signal.SIGKILL)


@contextmanager
def _trap(name):
    _spring(f"before {name}")
    yield
    _spring(f"after {name}")


def around(steps, context):
    """Makes each of these methods run inside `context(name)`."""
    for name, (owner, method) in steps.items():
        setattr(owner, method, _inside(partial(context, name), getattr(owner, method)))


def _inside(context, step):
    async def awaiting(*arguments, **options):
        with context():
            return await step(*arguments, **options)

    def blocking(*arguments, **options):
        with context():
            return step(*arguments, **options)

    return wraps(step)(awaiting if inspect.iscoroutinefunction(step) else blocking)


def with_traps():
    around(STEPS | STAGING_STEPS, _trap)
    main()
