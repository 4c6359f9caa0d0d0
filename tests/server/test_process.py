"""The gateway as a process: starting, being refused, and stopping."""

import signal
import subprocess

import pytest

from tests.support.gateway import Gateway, eventually, running_gateway


@pytest.mark.extended
def test_the_call_that_it_prints_works_and_a_second_gateway_is_refused(tmp_path):
    with running_gateway(tmp_path) as gateway:
        eventually(lambda: "ls -la" in gateway.stderr)
        pasted = gateway.stderr.partition("another terminal:")[2]
        environment = {**gateway.env, "no_proxy": "127.0.0.1"}
        reply = subprocess.run(["bash", "-c", pasted], capture_output=True, env=environment)
        assert b'"status":"completed"' in reply.stdout
        assert (gateway.state_dir / "agent_token").stat().st_mode & 0o777 == 0o600

        second = gateway.cli("serve", "--port", "0")
        assert (second.returncode, "Another gateway" in second.stderr) == (1, True)
        assert gateway.session().bash("ls")["status"] == "completed"


@pytest.mark.extended
def test_sigterm_refuses_new_calls_finishes_running_ones_and_removes_the_sandboxes(tmp_path):
    with running_gateway(tmp_path, settings={"permissions": {"allow": ["Bash"]}}) as gateway:
        session = gateway.session()
        running = session.start("until [ -e go ]; do sleep 0.05; done; echo finished")
        gateway.process.send_signal(signal.SIGTERM)
        eventually(lambda: gateway.admin.get("/readyz").status_code == 503)
        assert session.post("Bash", command="touch late").status_code == 503
        (gateway.workspace / "go").touch()
        assert gateway.process.wait(60) == 0
        assert gateway.containers() == []
        assert gateway.start().get(running)["result"]["stdout"] == "finished\n"
        assert not (gateway.workspace / "late").exists()


@pytest.mark.extended
@pytest.mark.slow
def test_without_docker_it_says_so_in_one_line(tmp_path):
    gateway = Gateway(tmp_path, env={"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"})
    done = gateway.cli("serve", "--port", "0")
    [line] = done.stderr.splitlines()
    assert (done.returncode, "Docker" in line) == (1, True)


@pytest.mark.extended
def test_other_users_cannot_read_a_state_directory_that_was_open(tmp_path):
    (tmp_path / "state").mkdir(mode=0o755)
    with running_gateway(tmp_path) as gateway:
        gateway.session()
        database = list(gateway.state_dir.glob("callgate.db*"))
        assert len(database) == 3
        assert not any(path.stat().st_mode & 0o077 for path in (gateway.state_dir, *database))
