"""Everyday work as an agent sends it: over HTTP, judged, in the gateway's own kind of sandbox."""

import json
import os
import re
import time
import zipfile

import pytest

from tests.support.gateway import eventually, running_gateway
from tests.support.runner import GID, UID


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    (folder / "workspace").mkdir()
    os.chown(folder / "workspace", UID, GID)
    with running_gateway(folder) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def shared_session(gateway):
    return gateway.session(mode="bypassPermissions")


@pytest.fixture
def session(shared_session):
    shared_session.bash("cd /workspace")
    return shared_session


def said(call):
    assert call["status"] == "completed" and not call["result"]["is_error"], call["result"]
    return call["result"]["content"]


def events(reply):
    for line in reply.iter_lines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield name, json.loads(line.removeprefix("data: "))


@pytest.mark.extended
def test_output_streams_while_the_command_runs(gateway, session):
    wait = "until [ -e {} ]; do sleep 0.01; done".format
    call = session.start(f"echo one; {wait('first')}; echo two >&2; {wait('second')}; echo three")
    with gateway.agent.stream("GET", f"/v1/calls/{call['id']}/output") as reply:
        heard = events(reply)
        assert next(heard) == ("stdout", {"text": "one\n", "skipped": 0})
        (gateway.workspace / "first").touch()
        assert next(heard) == ("stderr", {"text": "two\n", "skipped": 0})
        assert gateway.get(call)["status"] == "running"
        (gateway.workspace / "second").touch()
        last, (name, ended) = heard
    assert last == ("stdout", {"text": "three\n", "skipped": 0})
    assert (name, ended["result"]["stdout"]) == ("end", "one\nthree\n")


def test_a_background_job_is_read_and_stopped(session):
    name = session.bash("echo up; sleep 402", run_in_background=True)["result"]["background_id"]
    eventually(lambda: said(session.call("BashOutput", bash_id=name)).startswith("up\n"))
    assert "still running" in said(session.call("BashOutput", bash_id=name))
    assert "stopped" in said(session.call("KillShell", shell_id=name))
    assert session.bash("pgrep -fx 'sleep 402'")["result"]["exit_code"] == 1


def test_a_job_left_behind_lives_on(session):
    assert said(session.bash("sleep 400 & echo up")) == "up"
    eventually(lambda: session.bash("pgrep -fx 'sleep 400'")["result"]["exit_code"] == 0)


def test_git_commits_as_the_principal_and_never_waits_for_a_pager_or_an_editor(session):
    commit = "commit refs/heads/main\\ncommitter a <a@example.test> %d +0000\\ndata 0\\n"
    said(session.bash(f"git init -qb main ~/r; cd ~/r; printf '{commit}' {{1..299}} > /tmp/log"))
    said(session.bash("git fast-import --quiet < /tmp/log; git commit -qm mine --allow-empty"))
    authors = said(session.bash("git log --format=%an")).split()
    assert (len(authors), authors[0]) == (300, session.get()["principal"])
    assert "empty commit message" in session.bash("git commit --allow-empty")["result"]["stderr"]
    assert session.bash("read -r p")["result"]["exit_code"] == 1


@pytest.mark.parametrize(
    ("command", "code"), [("set -eu; test -f absent", 1), ("exit 3", 3), ("pkill python; :", 0)]
)
def test_the_session_outlives_its_shell(session, command, code):
    assert session.bash(command)["result"]["exit_code"] == code
    assert said(session.bash("echo alive")) == "alive"


@pytest.mark.parametrize("status", ["timed_out", "interrupted"])
def test_a_timeout_or_a_cancel_stops_a_loop_and_keeps_its_output(gateway, session, status):
    beat = gateway.workspace / status
    loop = f"echo begun; setsid sh -c 'while :; do echo . >> {status}; sleep 0.02; done'"
    if status == "timed_out":
        call = session.bash(loop, timeout=1000)
    else:
        call = session.start(loop)
        eventually(lambda: not session.call("Read", file_path=status)["result"]["is_error"])
        gateway.agent.post(f"/v1/calls/{call['id']}/cancel").raise_for_status()
    call = gateway.ended(call)
    assert (call["status"], call["result"]["stdout"]) == (status, "begun\n")
    size = beat.stat().st_size
    time.sleep(0.2)
    assert int(session.bash(f"wc -c < {status}")["result"]["stdout"]) == size


def test_a_removed_directory_leads_back_to_the_workspace(session):
    session.bash("mkdir gone && cd gone")
    assert session.get()["cwd"] == "/workspace/gone"
    session.bash("rmdir ../gone")
    assert re.fullmatch(r"/workspace\n\n.* back in /workspace\.", said(session.bash("pwd")))


def test_a_flood_keeps_its_ends_and_its_code_and_the_rest_can_be_read(session):
    result = session.bash("seq 1 80000000; exit 4")["result"]
    assert (result["exit_code"], result["truncated"]) == (4, True)
    assert result["stdout"].startswith("1\n2\n") and result["stdout"].endswith("\n80000000\n")
    saved = re.search(r"bytes truncated; the first [\d,]+ are in (\S+)", result["content"])[1]
    page = said(session.call("Read", file_path=saved, offset=1_000_000, limit=1))
    assert page.startswith("1000000\t1000000\n")


@pytest.mark.extended
def test_an_ordinary_user_installs_with_pip_in_a_venv_and_outside_one(gateway, session):
    with zipfile.ZipFile(gateway.workspace / "demo-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("demo.py", "def main(): print('installed')")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\ndemo = demo:main\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"demo-1.dist-info/{name}", text)
    install = "pip install -q --no-index --disable-pip-version-check demo-1-*.whl"
    where = "demo; id -u; command -v demo"
    said(session.bash(install))
    assert said(session.bash(where)) == f"installed\n{UID}\n/home/agent/.local/bin/demo"
    said(session.bash(f"python3 -m venv .venv && . .venv/bin/activate && {install}"))
    assert said(session.bash(where)) == f"installed\n{UID}\n/workspace/.venv/bin/demo"
