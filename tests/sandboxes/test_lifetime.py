"""The warm pool, and what is left of a gateway's containers when it goes."""

import signal

import pytest

from tests.support.gateway import eventually, running_gateway
from tests.support.sandboxes import open_session, output, ran, script

pytestmark = pytest.mark.extended

REGO = 'package callgate.custom\n\ndeny contains "private" if "/workspace/diary" in input.reads\n'


def _started(gateway):
    return [event["session_id"] for event in gateway.events(event="sandbox.started")]


def _take_warm_sandbox(gateway, *deny):
    """The first session of a kind sets the pool filling."""
    before = len(_started(gateway))
    open_session(gateway, *deny)
    eventually(lambda: len(_started(gateway)) > before)
    spare = _started(gateway)[-1]
    session = open_session(gateway, *deny)
    assert session.id == spare
    return session


def test_a_spare_serves_one_new_session_with_a_fresh_workspace(tmp_path):
    with running_gateway(tmp_path, config="[sandbox]\npool_size = 1", bind=False) as gateway:
        first = _take_warm_sandbox(gateway)
        assert ran(first.bash("touch mine ~/mine; ls"))["content"] == "mine"
        assert _started(gateway).count(first.id) == 1

        eventually(lambda: len(_started(gateway)) == 2)
        spare = _started(gateway)[-1]
        other_tenant = gateway.session(gateway.client_for("guest", "agent", "elsewhere"))
        assert other_tenant.id != spare
        second = open_session(gateway)
        assert second.id == spare
        assert output(second, "ls -A /workspace; ls ~") == ""
        assert gateway.stop() == 0
        assert gateway.containers() == []


def test_a_spare_hides_what_is_denied_when_it_is_used(tmp_path):
    with running_gateway(tmp_path, config="[sandbox]\npool_size = 1") as gateway:
        session = _take_warm_sandbox(gateway, "Read(token)")
        (gateway.workspace / "token").write_text("hunter2")
        assert output(session, script("cat token; true")) == ""
        assert output(open_session(gateway), "cat token") == "hunter2"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    mounts = '[profiles.mounted.sandbox]\nmounts = [{ source = "data", target = "/mnt/data" }]'
    (folder := tmp_path_factory.mktemp("lifetime")).joinpath("data").mkdir()
    options = {"config": f"[sandbox]\nmax_live = 2\n{mounts}", "policies": {"diary.rego": REGO}}
    with running_gateway(folder, **options) as gateway:
        yield gateway


def test_a_denial_made_only_in_rego_binds_programs(gateway):
    (gateway.workspace / "diary").write_text("dear")
    session = open_session(gateway)
    assert session.bash("cat diary")["status"] == "denied"
    assert "dear" not in output(session, script("cat diary || true"))
    assert not any("Rego" in note for note in session.get()["boundary"]["unenforced"])
    session.end()


def test_a_rule_added_to_the_settings_reaches_a_running_sandbox(gateway):
    (gateway.workspace / "token").write_text("hunter2")
    session = open_session(gateway)
    output(session, "true")
    gateway.change_settings({"permissions": {"deny": ["Read(/token)"]}})
    assert output(session, script("cat token; true")) == ""
    gateway.change_settings({})
    assert output(session, script("cat token")) == "hunter2"
    session.end()


def test_sandboxes_past_the_limit_are_refused_until_one_ends(gateway):
    *served, waiting = [open_session(gateway) for _ in range(3)]
    for session in served:
        output(session, "true")
    refused = waiting.post("Bash", command="true")
    assert "sandbox.max_live" in refused.text
    assert refused.status_code in (429, 503)
    served[0].end()
    output(waiting, "true")
    served[1].end()
    waiting.end()


def test_a_denied_file_that_was_replaced_while_the_gateway_was_down_stays_hidden(gateway):
    folders = gateway.workspace, gateway.folder / "data"
    for folder in folders:
        (folder / ".env").write_text("old")
    session = open_session(gateway, "Read(.env)", "Read(//mnt/data/.env)", profile="mounted")
    output(session, "true")
    gateway.kill()
    for folder in folders:
        (folder / "draft").write_text("hunter2")
        (folder / "draft").replace(folder / ".env")
    gateway.start()
    assert output(session, script("cat .env; cat /mnt/data/.env")) == ""
    session.end()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_gateway_leaves_none_of_its_containers_and_touches_no_other(gateway, site, how):
    neighbour, session = site.open(), open_session(gateway)
    for each in (neighbour, session):
        output(each, "sleep 400 &")
    assert site.containers(session)
    gateway.stop(how)
    if how == signal.SIGKILL:
        gateway.start()
        output(session, "pgrep -x sleep")
        gateway.stop(signal.SIGINT)
    assert gateway.containers() == []
    output(neighbour, "pgrep -x sleep")
    gateway.start()
    session.end()
