"""`diff`, `undo` and `audit query --path`, as typed."""

import json
import shutil
import subprocess

import pytest

from tests.support.gateway import eventually
from tests.support.terminal import in_terminal

pytestmark = pytest.mark.docker
SETTINGS = {
    "permissions": {"allow": ["Bash"], "ask": ["Edit(asks/**)"], "deny": ["Edit(never/**)"]}
}


def writes(path):
    """A command whose text does not say what it writes."""
    return f"""python3 -c 'open("{path}", "w").write("x")'"""


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    for name in ("asks", "never"):
        (folder / "workspace" / name).mkdir(parents=True)
    with serve(folder, settings=SETTINGS, env={"TERM": "xterm"}) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def session(gateway):
    return gateway.session()


def test_a_piped_diff_is_a_patch_of_the_latest_change(gateway, session, tmp_path):
    session.bash("mkdir piped; printf 'a\\r\\nb\\n' > piped/é; echo x > piped/gone")
    shutil.copytree(gateway.workspace / "piped", tmp_path / "piped")
    session.bash("printf 'c\\033' >> piped/é; rm piped/gone")
    session.bash("ls")
    command = [*gateway.program, "--state-dir", gateway.state_dir, "diff"]
    patch = subprocess.check_output(command, env={**gateway.env, "PYTHONIOENCODING": "ascii"})
    subprocess.run(["git", "apply"], input=patch, cwd=tmp_path, check=True)
    assert [each.read_bytes() for each in (tmp_path / "piped").iterdir()] == [b"a\r\nb\nc\x1b"]
    assert gateway.cli("diff", session.id, "piped", "--name-status").stdout == "A\tpiped/é\n"


def test_a_terminal_gets_colour_and_a_pager_but_no_escape_from_a_file(gateway, session):
    call = session.bash("printf '\\033[2Jtext\\n' > shown")
    with in_terminal(gateway, "diff", call["id"], PAGER="sed s/^/paged:/") as terminal:
        terminal.until("paged:+\\x1b[2Jtext")
        assert b"\x1b[32m+" in terminal.raw
        assert b"\x1b[2J" not in terminal.raw


def test_undo_goes_back_a_call_at_a_time_and_says_how_to_redo(gateway, session):
    file = gateway.workspace / "steps"
    first, *_ = [session.bash(f"echo {number} > steps") for number in range(4)]
    said = gateway.cli("undo").stdout
    assert ("  M steps\n" in said, file.read_text()) == (True, "2\n")
    redo = gateway.cli("undo").stdout.split()[-1]
    assert file.read_text() == "1\n"
    gateway.cli("undo", redo)
    assert file.read_text() == "2\n"
    gateway.cli("undo", "--to", first["id"])
    assert file.read_text() == "0\n"


def test_a_conflict_names_the_files_and_the_way_round_it(gateway, session):
    call = session.bash("echo 1 > mine; echo 2 > theirs")
    (gateway.workspace / "mine").write_text("saved")
    refused = gateway.cli("undo", call["id"])
    assert (refused.returncode, "\n  mine\n" in refused.stderr) == (1, True)
    assert (gateway.workspace / "theirs").exists()
    done = gateway.cli(*refused.stderr.split()[-3:], "--json")
    assert json.loads(done.stdout)["skipped"] == ["mine"]
    assert not (gateway.workspace / "theirs").exists()


@pytest.mark.extended
def test_exec_says_when_its_changes_wait_and_the_log_says_who_approved(gateway, session):
    command = f"sleep 1; {writes('asks/a')}"
    with in_terminal(gateway, "exec", "--session", session.id, command) as terminal:
        assert "A asks/a" in terminal.until("approvals show ")
        approval = terminal.until("\r")
        shown = gateway.cli("approvals", "show", approval).stdout
        assert "│ sleep 1" in shown
        assert "│ +x\n" in shown
        gateway.cli("approvals", "allow", approval)
        terminal.until("Changed 1 file")
        eventually(terminal.has_exited)
        assert terminal.process.returncode == 0
    offline = gateway.cli("audit", "query", "--path", "./asks").stdout
    assert "applied    added     asks/a\n" in offline
    assert offline.endswith("approver approved the change\n")
    remote = ["--url", gateway.url, "--token", gateway.token("admin"), "--json"]
    found = json.loads(gateway.cli("audit", "query", "--path", "asks/*", *remote).stdout)
    assert [each["approved_by"] for each in found["changes"]] == ["approver"]


def test_exec_fails_and_says_why_when_its_changes_are_discarded(gateway, session):
    done = gateway.cli("exec", "--session", session.id, writes("never/a"))
    assert (done.returncode, "Edit(never/**)" in done.stderr) == (1, True)
