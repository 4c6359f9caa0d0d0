"""No fault keeps a session from ending, or its home on the disk."""

import asyncio
import threading

import pytest

from gateway.core.errors import Unavailable
from gateway.sandboxes import session_sandbox, session_sandboxes
from gateway.store.database import Database
from tests.support.changes import SETTINGS
from tests.support.gateway import PATIENCE_S, eventually
from tests.support.memory.backend import MemoryBackend


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("closing"), settings=SETTINGS) as gateway:
        yield gateway


def files_of(gateway, session):
    return list(gateway.state_dir.glob(f"sandboxes/*/*/{session.id}*"))


def has_home(gateway, session):
    return "homes" in {each.parent.name for each in files_of(gateway, session)}


def has_container(gateway, session):
    return session.id in {each.attrs["Labels"]["callgate.session"] for each in gateway.containers()}


async def refuse(*_):
    raise Unavailable("It is down.")


def test_it_ends_while_the_database_cannot_write_and_is_recorded_later(gateway, monkeypatch):
    session = gateway.session()
    running = session.start("sleep 60")
    with monkeypatch.context() as patching:
        patching.setattr(Database, "write", refuse)
        session.end()
        assert not (has_home(gateway, session) or has_container(gateway, session))
        assert session.post("Bash", command="echo more").status_code == 404
    assert gateway.ended(running)["status"] == "interrupted"
    eventually(lambda: gateway.events(event="session.ended", session_id=session.id))
    eventually(lambda: not files_of(gateway, session))


def test_it_ends_while_the_engine_fails(gateway, monkeypatch):
    session = gateway.session()
    session.bash("echo 1 > before")
    with monkeypatch.context() as patching:
        patching.setattr(MemoryBackend, "remove", refuse)
        session.end()
        assert (files_of(gateway, session), has_container(gateway, session)) == ([], True)
    assert (gateway.workspace / "before").read_text() == "1\n"


def test_it_ends_while_the_engine_hangs(gateway, monkeypatch):
    answers = threading.Event()

    async def hang(backend, name, remove=MemoryBackend.remove):
        await asyncio.to_thread(answers.wait, PATIENCE_S)
        await remove(backend, name)

    for module in (session_sandbox, session_sandboxes):
        monkeypatch.setattr(module, "REMOVAL_S", 0.1)
    monkeypatch.setattr(MemoryBackend, "remove", hang)
    session = gateway.session()
    session.bash("echo hi")
    session.end()
    assert (files_of(gateway, session), has_container(gateway, session)) == ([], True)
    answers.set()
    eventually(lambda: not has_container(gateway, session))


@pytest.mark.extended
@pytest.mark.docker
def test_it_ends_while_its_runner_hangs_and_its_last_changes_land(gateway):
    session = gateway.session()
    running = session.start("echo 1 > last; touch /tmp/wrote; sleep 600")
    (container,) = gateway.containers()
    eventually(lambda: container.exec_run("test -e /tmp/wrote").exit_code == 0)
    container.kill("SIGSTOP")
    session.end()
    assert gateway.get(running)["status"] in ("interrupted", "needs_review")
    assert (gateway.workspace / "last").read_text() == "1\n"
    assert (files_of(gateway, session), gateway.containers()) == ([], [])
