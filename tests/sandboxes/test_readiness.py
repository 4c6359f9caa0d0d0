"""/readyz and doctor are green only while a sandbox can start, write and be confined."""

import pytest

from gateway.core.errors import Unavailable
from gateway.sandboxes import readiness
from tests.support.gateway import eventually
from tests.support.memory.backend import MemoryBackend
from tests.support.memory.runner import Runner
from tests.support.sandboxes import open_session, output


@pytest.fixture(scope="module")
def starts(tmp_path_factory):
    """The sandboxes that were asked for. No gateway here remembers one from outside this module."""
    specs, create = [], MemoryBackend.create

    async def counted(backend, spec):
        specs.append(spec)
        if spec.config.runtime == "unknown":
            raise Unavailable("Docker refused: unknown runtime")
        return await create(backend, spec)

    memory = tmp_path_factory.mktemp("checkups")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MemoryBackend, "create", counted)
        patch.setattr(readiness, "_memory_folder", lambda: memory)
        for name in ("_FIRST_RETRY_S", "_LAST_RETRY_S", "_DOUBT_EVERY_S"):
            patch.setattr(readiness, name, 0)
        yield specs


@pytest.fixture(scope="module")
def gateway(serve, starts, tmp_path_factory):
    config = f"""
        profiles.own_kernel.sandbox.runtime = "runsc"
        profiles.broken.sandbox.runtime = "unknown"
        [[profiles.mounted.sandbox.mounts]]
        source = "{tmp_path_factory.mktemp("data")}"
        target = "/mnt/data"
        read_only = false
    """
    with serve(tmp_path_factory.mktemp("gateway"), config=config) as gateway:
        yield gateway


@pytest.fixture(autouse=True)
def _begin_ready(gateway):
    assert finding(gateway, "sandbox", "/v1/doctor")["level"] == "ok"


def is_ready(gateway):
    return gateway.admin.get("/readyz").is_success


def finding(gateway, part, path="/v1/health"):
    found = [each for each in gateway.admin.get(path).json()["items"] if each["part"] == part]
    return found[0] if found else None


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"root": True}, "runs as root"),
        ({"capabilities": True}, "has capabilities"),
        ({"no_new_privileges": False}, "can gain privileges"),
        ({"seccomp": False}, "no seccomp filter"),
        ({"read_only_root": False}, "root file system is writable"),
        ({"networked": True}, "has a network interface"),
    ],
)
def test_an_unconfined_sandbox_runs_nothing_and_turns_it_red(gateway, monkeypatch, fault, said):
    session = open_session(gateway)
    monkeypatch.setattr(Runner, "checkup", fault)
    refused = session.post("Bash", command="touch ran")
    assert (refused.status_code, said in refused.text) == (503, True)
    assert not (gateway.workspace / "ran").exists()
    eventually(lambda: not is_ready(gateway))
    assert said in finding(gateway, "sandbox")["message"]
    monkeypatch.undo()
    eventually(lambda: is_ready(gateway))


def test_doctor_finds_that_a_sandbox_cannot_write(gateway, monkeypatch):
    monkeypatch.setattr(Runner, "checkup", {"unwritable": ["/home/agent"]})
    done = gateway.cli("doctor", "--json")
    assert (done.returncode, "cannot write in /home/agent" in done.stdout) == (1, True)
    assert not is_ready(gateway)


def test_an_idle_gateway_checks_again_in_time(gateway, monkeypatch):
    monkeypatch.setattr(readiness, "_FRESH_S", 0)
    output(open_session(gateway), "echo fresh")
    monkeypatch.setattr(Runner, "checkup", {"root": True})
    eventually(lambda: not is_ready(gateway))


def test_a_runtime_with_its_own_kernel_needs_no_seccomp_filter(gateway, monkeypatch):
    monkeypatch.setattr(Runner, "checkup", {"seccomp": False})
    assert output(open_session(gateway, profile="own_kernel"), "echo ran") == "ran"


def test_one_profiles_failure_is_checked_and_leaves_it_green(gateway, starts):
    assert gateway.session(profile="broken").post("Bash", command="echo").status_code == 503
    starts.clear()
    assert is_ready(gateway)
    eventually(lambda: is_ready(gateway) and len(starts) == 1)


def test_an_ignored_limit_is_named(gateway, monkeypatch):
    assert finding(gateway, "limits")["level"] == "ok"
    monkeypatch.setattr(Runner, "checkup", {"ignored_limits": ["processes"]})
    found = finding(gateway, "limits", "/v1/doctor")
    assert (found["level"], "enforces sandbox.processes." in found["message"]) == ("warning", True)
    ready = gateway.agent.get("/readyz")
    assert ready.json() == {"status": "ready", "ignored_limits": ["processes"]}


def test_a_mount_that_cannot_be_written_is_named_until_it_can(gateway, monkeypatch):
    monkeypatch.setattr(Runner, "checkup", {"unwritable": ["/mnt/data"]})
    output(open_session(gateway, profile="mounted"), "echo")
    assert "/mnt/data is meant to be writable" in finding(gateway, "mounts")["message"]
    monkeypatch.undo()
    output(open_session(gateway, profile="mounted"), "echo")
    assert finding(gateway, "mounts") is None


def test_neither_asking_again_nor_another_start_costs_a_sandbox(serve, gateway, starts, tmp_path):
    starts.clear()
    assert is_ready(gateway)
    with serve(tmp_path / "same") as same:
        assert (is_ready(same), starts) == (True, [])
    with serve(tmp_path / "other", config="sandbox.memory_mb = 77") as other:
        eventually(lambda: is_ready(other))
        assert (len(starts), other.containers()) == (1, [])
