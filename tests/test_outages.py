"""OPA, Docker or the disk fails under a running gateway: nothing runs, and it recovers."""

import resource
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.disks import filled, small_file_system
from tests.support.engine_proxy import engine_proxy
from tests.support.gateway import eventually, running_gateway
from tests.support.opa import REMOTE_TOKEN, remote_server

ALLOW_BASH = {"permissions": {"allow": ["Bash"]}}
COUNT = "echo ran >> tally"


def require_refused(gateway, session):
    reply = session.post("Bash", command=COUNT, key="count")
    assert reply.status_code == 503, reply.text
    assert not (gateway.workspace / "tally").exists()
    return reply.json()


def require_recovered(gateway, session):
    eventually(lambda: gateway.admin.get("/readyz").is_success)
    eventually(lambda: session.post("Bash", command=COUNT, key="count").is_success)
    assert (gateway.workspace / "tally").read_text() == "ran\n"


@pytest.mark.extended
def test_while_opa_is_down_nothing_runs(tmp_path, unused_tcp_port):
    config = f'[opa]\nurl = "http://127.0.0.1:{unused_tcp_port}"\ntoken = "{REMOTE_TOKEN}"\n'
    with ExitStack() as opa:
        opa.enter_context(remote_server(tmp_path, unused_tcp_port))
        with running_gateway(tmp_path, settings=ALLOW_BASH, config=config) as gateway:
            session = gateway.session()
            assert session.bash("true")["status"] == "completed"
            opa.close()
            problem = require_refused(gateway, session)
            assert gateway.get({"id": problem["call_id"]})["status"] == "failed"
            assert gateway.admin.get("/readyz").status_code == 503
            opa.enter_context(remote_server(tmp_path, unused_tcp_port))
            require_recovered(gateway, session)


@pytest.mark.extended
def test_while_docker_is_away_nothing_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("away")
    address = folder / "docker.sock"
    with ExitStack() as docker:
        docker.enter_context(engine_proxy(address))
        env = {"DOCKER_HOST": f"unix://{address}"}
        with running_gateway(folder, settings=ALLOW_BASH, env=env) as gateway:
            warm, cold = gateway.session(), gateway.session()
            assert warm.bash("export KEPT=yes")["status"] == "completed"
            docker.close()
            eventually(lambda: gateway.admin.get("/readyz").status_code == 503)
            for session in (cold, warm):
                assert "Docker" in require_refused(gateway, session)["detail"]
            docker.enter_context(engine_proxy(address))
            require_recovered(gateway, warm)
            assert warm.bash("echo $KEPT")["result"]["stdout"] == "yes\n"
            assert gateway.stop() == 0
            assert gateway.containers() == []


def survive_a_full_disk(gateway, disk_full):
    session = gateway.session()
    acknowledged = session.bash("echo before")
    running = session.start("until [ -e /tmp/go ]; do sleep 0.05; done; touch done; echo during")
    [container] = gateway.containers()
    with disk_full:
        require_refused(gateway, session)
        container.exec_run("touch /tmp/go")
        eventually(lambda: container.exec_run("test -e /workspace/done").exit_code == 0)
        assert gateway.get(acknowledged) == acknowledged
    assert gateway.ended(running)["result"]["stdout"] == "during\n"
    eventually((gateway.workspace / "done").exists)
    require_recovered(gateway, session)
    assert gateway.cli("audit", "verify").returncode == 0


@pytest.mark.extended
def test_when_no_file_can_grow_new_calls_are_refused_and_no_result_is_lost(tmp_path):
    @contextmanager
    def unable_to_write(pid):
        _, hard = before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, hard))
        yield
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)

    with running_gateway(tmp_path, settings=ALLOW_BASH) as gateway:
        survive_a_full_disk(gateway, unable_to_write(gateway.process.pid))


@pytest.mark.extended
def test_a_disk_that_is_really_full_does_the_same_once_the_reserve_is_used_up(tmp_path):
    @contextmanager
    def without_reserve(gateway):
        with filled(gateway.state_dir):
            assert gateway.agent.post("/v1/sessions", json={}).status_code == 201
            eventually(lambda: gateway.agent.post("/v1/sessions", json={}).status_code == 503)
            yield

    with (
        small_file_system(tmp_path / "state", 16),
        running_gateway(tmp_path, settings=ALLOW_BASH) as gateway,
    ):
        survive_a_full_disk(gateway, without_reserve(gateway))
