"""`callgate`, telling a pipe when each step begins and ends, and gateways broken on purpose."""

import os
import time
from contextlib import contextmanager
from functools import partial

from sqlalchemy import create_engine, update

from gateway.calls.changes.background import BackgroundChanges
from gateway.calls.changes.service import Changes
from gateway.calls.changes.undo import Undos
from gateway.calls.closing import SessionCloser
from gateway.calls.pipeline import CallPipeline
from gateway.calls.recovery import Recovery
from gateway.calls.staging.service import StagedWork
from gateway.cli.main import main
from gateway.sandboxes.launcher import Launcher
from gateway.sandboxes.sync.session_copy import SessionCopy
from gateway.sandboxes.sync.syncer import Syncer
from gateway.sessions.changes.apply import BaseWriter
from gateway.sessions.history.service import SessionHistories
from gateway.sessions.workspaces.transfers import Transfers
from gateway.store.tables import calls
from tests.support import crashing

PIPE = "steps.pipe"
# Only a gateway that is starting comes to these.
RECOVERY_STEPS = {
    "recovery": (Recovery, "alone"),
    "finishing an apply": (Changes, "finish_applying"),
}
STEPS = {
    **crashing.STEPS,
    **crashing.STAGING_STEPS,
    **RECOVERY_STEPS,
    "adopting a sandbox": (Launcher, "adopt"),
    "starting a sandbox": (Launcher, "start"),
    "updating a copy": (SessionCopy, "update"),
    "freezing changes": (SessionCopy, "take"),
    "taking a trial back": (CallPipeline, "_ask_instead"),
    "attaching a copy": (Syncer, "attach"),
    "writing a base": (BaseWriter, "apply"),
    "landing a job's changes": (BackgroundChanges, "_land"),
    "labelling": (SessionHistories, "label"),
    "undo": (Undos, "undo_call"),
    "staged apply": (StagedWork, "apply"),
    "staged discard": (StagedWork, "discard"),
    "upload": (Transfers, "upload"),
    "writing an upload": (BackgroundChanges, "land_upload"),
    "ending a session": (SessionCloser, "close"),
}


@contextmanager
def _reported(pipe, name):
    began = time.monotonic()
    os.write(pipe, f"{name}\t\n".encode())
    try:
        yield
    finally:
        os.write(pipe, f"{name}\t{time.monotonic() - began}\n".encode())


def sound():
    crashing.around(STEPS, partial(_reported, os.open(PIPE, os.O_WRONLY)))
    main()


def forgetting_keys():
    _at_start(update(calls).values(holds_key=None))


def losing_results():
    _at_start(update(calls).where(calls.c.status == "completed").values(result=None))


def leaving_changes_half_applied():
    async def finish_applying(changes):
        for record in await changes._unattended("applying"):
            await changes.journal.commit((await changes.journal.closing(record, "applied")).entry)

    Changes.finish_applying = finish_applying
    sound()


def _at_start(statement):
    if os.path.exists("state/callgate.db"):
        engine = create_engine("sqlite:///state/callgate.db")
        with engine.begin() as connection:
            connection.execute(statement)
        engine.dispose()
    sound()
