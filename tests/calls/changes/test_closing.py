"""A session's last changes, when they cannot land as it ends."""

import threading

import pytest

from gateway.core.changes import NotApplied
from gateway.core.errors import Unavailable
from gateway.policy.change_authorizer import ChangeAuthorizer
from gateway.sandboxes.session_sandbox import SessionSandbox
from gateway.server import app
from gateway.sessions.changes.apply import BaseWriter
from tests.support.changes import SETTINGS, files_in
from tests.support.gateway import eventually

pytestmark = pytest.mark.slow
FULL_DISK = BaseWriter, "apply", NotApplied("The disk is full.", may_pass=True)
NO_JUDGE = ChangeAuthorizer, "judge", Unavailable("The policy engine is down.")


def end_during(fault, patching, session):
    owner, method, error = fault

    def failing(*_):
        raise error

    patching.setattr(owner, method, failing)
    assert "will be tried again" in session.bash("echo 1 > a")["result"]["content"]
    session.end()


@pytest.mark.parametrize("fault", [FULL_DISK, NO_JUDGE])
def test_they_land_once_the_fault_has_passed(serve, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(app, "CLOSE_AGAIN_S", 0.3)
    with serve(tmp_path, settings=SETTINGS) as gateway:
        with monkeypatch.context() as patching:
            end_during(fault, patching, session := gateway.session())
            (copy,) = gateway.state_dir.glob(f"sandboxes/*/copies/{session.id}*")
            assert files_in(gateway.workspace) == {}
        eventually(lambda: files_in(gateway.workspace) == {"a": "1\n"})
        eventually(lambda: not copy.exists())


def test_they_outlast_a_sandbox_that_stops_just_as_it_has_started_for_them(
    serve, tmp_path, monkeypatch
):
    stopped = threading.Event()

    async def stopping_once(sandbox, update_copy=SessionSandbox.update_copy):
        if not stopped.is_set():
            stopped.set()
            sandbox.stop("the gateway is stopping")
        await update_copy(sandbox)

    monkeypatch.setattr(app, "CLOSE_AGAIN_S", 0.3)
    with serve(tmp_path, settings=SETTINGS) as gateway:
        with monkeypatch.context() as patching:
            end_during(NO_JUDGE, patching, gateway.session())
            monkeypatch.setattr(SessionSandbox, "update_copy", stopping_once)
            eventually(stopped.is_set)
        eventually(lambda: files_in(gateway.workspace) == {"a": "1\n"})


def test_they_land_after_a_restart_and_keep_their_workspace_until_then(
    serve, tmp_path, monkeypatch, database_url
):
    monkeypatch.setattr(app, "CLOSE_AGAIN_S", 0.3)
    with serve(tmp_path, settings=SETTINGS, config=f'database_url = "{database_url}"\n') as gateway:
        with monkeypatch.context() as patching:
            end_during(NO_JUDGE, patching, gateway.session(workspace="kept"))
            assert gateway.admin.delete("/v1/workspaces/kept").status_code == 409
            gateway.stop()
        gateway.start()
        later = gateway.session(workspace="kept")
        eventually(lambda: later.bash("cat a")["result"]["stdout"] == "1\n")
        later.end()
        eventually(lambda: gateway.admin.delete("/v1/workspaces/kept").is_success)
