"""`callgate run`, with a stand-in for the agent program that makes the calls that it is given."""

import json
import re
import signal
import sys

import pytest

from tests.support.agent_programs import new_desk
from tests.support.contexts import add_context, use_context
from tests.support.engine_proxy import engine_proxy
from tests.support.gateway import eventually
from tests.support.repositories import run

pytestmark = pytest.mark.extended

PROGRAM = f"""#!{sys.executable}
import json, os, subprocess, sys
server = json.loads(sys.argv[sys.argv.index("--mcp-config") + 1])["mcpServers"]["callgate"]
pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
relay = subprocess.Popen([server["command"], *server["args"]], **pipes)
def send(method, params, **id):
    print(json.dumps(dict(jsonrpc="2.0", method=method, params=params, **id)), file=relay.stdin, flush=True)
    return id and next(it for it in map(json.loads, relay.stdout) if "id" in it)["result"]
about = dict(capabilities=dict(), clientInfo=dict(name="", version=""))
send("initialize", dict(protocolVersion="2025-11-25", **about), id=0)
send("notifications/initialized", dict())
print(json.dumps(dict(os.environ)), flush=True)
for command in sys.argv[sys.argv.index("--strict-mcp-config") + 1:]:
    call = dict(name="Bash", arguments=dict(command=command))
    print(json.dumps(send("tools/call", call, id=1)["content"][0]["text"]), flush=True)
sys.exit(7)
"""  # noqa: E501


@pytest.fixture(scope="module")
def shared_desk(tmp_path_factory):
    with new_desk(tmp_path_factory.mktemp("run")) as desk:
        yield ready(desk)


@pytest.fixture
def desk(tmp_path):
    with new_desk(tmp_path) as desk:
        yield ready(desk)


def ready(desk):
    desk.install("claude", PROGRAM)
    desk.write({"src/app.py": "one\n", "gateway/__init__.py": "raise SystemExit('imported')\n"})
    run(desk.project, "git init -q && git add . && git commit -qm first")
    return desk


def work(desk, *commands, flags=(), **options):
    done = desk.callgate("run", "claude", *flags, "--", *commands, **options)
    assert done.returncode == 7, done.stderr
    done.env, *done.results = map(json.loads, done.stdout.splitlines())
    return done


def advice(done, purpose):
    return re.search(f"{purpose}: callgate (.*)", done.stderr)[1].split()


def test_it_works_in_the_current_folder_and_says_what_happened_and_how_to_undo(shared_desk):
    desk = shared_desk
    below = {"cwd": desk.project / "src", "env": {**desk.env, "CALLGATE_TOKEN": "cg_secret"}}
    fetch = "make -s --eval 'a: ; -@curl -s http://out.test/'"
    done = work(desk, "echo two >> app.py; pwd", fetch, **below)
    assert done.results[0].startswith("/workspace/src")
    assert not any(name.startswith("CALLGATE_") for name in done.env)
    assert " src/app.py | 1 +" in done.stderr and "Hosts blocked: out.test:80" in done.stderr
    assert "+two" in desk.callgate(*advice(done, "See the changes"), cwd=below["cwd"]).stdout
    desk.callgate(*advice(done, "Undo them")).check_returncode()
    assert run(desk.project, "git status --porcelain --ignored") == ""
    assert json.loads(desk.callgate("sessions", "list", "--json").stdout)["items"] == []
    assert "out.test" in desk.callgate("audit", "query", "--event", "network.*").stdout


def test_staged_and_mode_choose_the_session(shared_desk):
    desk = shared_desk
    assert "plan" in work(desk, "touch planned", flags=["--mode", "plan"]).results[0]
    done = work(desk, "touch staged", flags=["--staged"])
    assert not (desk.project / "staged").exists() and not (desk.project / "planned").exists()
    desk.callgate(*advice(done, "See the changes")).check_returncode()
    desk.callgate(*advice(done, "Apply them")).check_returncode()
    (desk.project / "staged").unlink()


def test_a_signal_reaches_the_program_and_its_call_is_stopped(shared_desk):
    desk = shared_desk
    with desk.start("run", "claude", "--", "sleep 60; touch late") as process:
        eventually(lambda: "running" in desk.callgate("calls", "list").stdout)
        process.send_signal(signal.SIGTERM)
        _, report = process.communicate()
    assert process.returncode == 128 + signal.SIGTERM and "changed no file" in report
    assert "running" not in desk.callgate("calls", "list").stdout


@pytest.mark.parametrize(
    ("arguments", "folder", "said"),
    [
        (["codex"], "project", "There is no `codex` on your PATH"),
        (["claude"], ".", "holds your home folder"),
        (["claude", "--", "--tools=default"], "project", "could act outside the gateway"),
    ],
)
def test_a_mistake_is_named_and_nothing_starts(shared_desk, arguments, folder, said):
    done = shared_desk.callgate("run", *arguments, cwd=shared_desk.home / folder)
    assert (done.returncode, done.stdout) == (1, "") and said in done.stderr


def test_a_config_is_used_once_trusted_and_its_change_restarts_an_unused_gateway(desk):
    desk.write({"rules.json": {"permissions": {"deny": ["Bash(echo:*)"]}}})
    with desk.start("run", "claude", "--", "sleep 60") as first:
        first.stdout.readline()
        desk.write({"callgate.toml": 'settings = ["rules.json"]'})
        assert "callgate trust" in desk.callgate("run", "claude").stderr
        desk.callgate("trust").check_returncode()
        assert "another config" in desk.callgate("run", "claude").stderr
        first.terminate()
    assert "Permission denied" in work(desk, "echo hello").results[0]


def test_a_config_that_names_no_settings_keeps_the_preset(desk):
    desk.write({"callgate.toml": "[sandbox]\nmemory_mb = 512"})
    desk.callgate("trust").check_returncode()
    work(desk, "touch unasked")
    assert (desk.project / "unasked").exists()


def test_a_mount_shows_neither_other_projects_state_nor_the_shared_tools(desk):
    other = "~/.local/state/callgate/projects/other/agent_token"
    desk.write({other: "hidden", "~/.local/tools/installed/a": "hidden", "~/.local/a": "seen"})
    config = f"""[sandbox]
        toolchain_dir = "{desk.home}/.local/tools"
        mounts = [{{source = "{desk.home}/.local", target = "/mnt/local", read_only = false}}]
    """
    desk.write({"callgate.toml": config})
    desk.callgate("trust").check_returncode()
    [found] = work(desk, "grep -rhs . /mnt/local").results
    assert "seen" in found and "hidden" not in found


def test_the_gateway_follows_the_current_docker_context(desk, tmp_path):
    env = {**desk.env, "DOCKER_HOST": "", "DOCKER_CONFIG": "../docker"}
    with engine_proxy(tmp_path / "a") as first, engine_proxy(tmp_path / "b") as second:
        for name, proxy in (("first", first), ("second", second)):
            add_context(desk.home / "docker", name, proxy.url)
            use_context(desk.home / "docker", name)
            assert proxy.connections == 0
            assert work(desk, "echo hello", env=env).results == ["hello"]
            assert proxy.connections > 0
        desk.callgate("stop").check_returncode()


def test_runs_that_start_together_share_a_gateway_and_a_killed_one_is_replaced(desk):
    processes = [desk.start("run", "claude", "--", "echo hello") for _ in range(3)]
    reports = [each.communicate()[1] for each in processes]
    assert [each.returncode for each in processes] == [7] * 3
    assert len({re.search(r"Console: (\S+)", each)[1] for each in reports}) == 1
    (pid_file,) = desk.home.rglob("on-demand.pid")
    run(desk.project, f"kill -9 {pid_file.read_text()}")
    assert work(desk, "echo hello").results == ["hello"]


def test_another_command_never_restarts_the_gateway_without_its_restrictions(desk):
    desk.write({"~/rules.json": {"permissions": {"deny": ["Bash(echo:*)"]}}})
    strict = {**desk.env, "CALLGATE_SETTINGS": json.dumps([str(desk.home / "rules.json")])}
    work(desk, env=strict)
    desk.callgate("stop").check_returncode()
    assert "another CALLGATE_SETTINGS" in desk.callgate("exec", "echo hello").stderr
    assert desk.callgate("exec", "echo hello", env=strict).returncode == 126


def test_a_gateway_that_already_serves_the_folder_is_used(desk):
    rules = desk.home / "rules.json"
    rules.write_text(json.dumps({"permissions": {"deny": ["Bash(echo:*)"]}}))
    flags = "--workspace", desk.project, "--settings", rules, "--port", 0
    with (desk.home / "log").open("w") as log, desk.start("serve", *flags, stdout=log) as serving:
        try:
            next(line for line in serving.stderr if "ready" in line)
            assert "Permission denied" in work(desk, "echo hello").results[0]
            assert "started with `callgate serve`" in desk.callgate("stop").stderr
        finally:
            serving.terminate()
    assert not list(desk.home.rglob("on-demand.pid"))
