"""`apply`, `discard` and `--staged`, as typed."""

import json
import re

import pytest

from tests.support.changes import SETTINGS, files_in


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("staging"), settings=SETTINGS) as gateway:
        yield gateway


def staged_by(gateway, command):
    said = gateway.cli("exec", "--staged", command).stderr
    return re.search(r"callgate diff (ses_\w+)", said)[1]


def test_a_command_is_staged_read_applied_and_undone(gateway):
    session = staged_by(gateway, "echo 1 > a; echo 1 > .envrc")
    assert session in gateway.cli("sessions", "list", "--staged").stdout
    shown = gateway.cli("diff", session)
    assert (
        "+1\n" in shown.stdout and "Would have needed approval:\n  changing .envrc" in shown.stderr
    )
    assert files_in(gateway.workspace) == {}
    suggested = re.search("callgate (apply .*)", shown.stderr)[1].split()
    assert "Applied 2 files" in gateway.cli(*suggested).stdout
    assert sorted(files_in(gateway.workspace)) == [".envrc", "a"]
    assert gateway.cli("undo").returncode == 0
    assert files_in(gateway.workspace) == {}


def test_a_conflict_is_listed_and_can_be_discarded(gateway):
    session = staged_by(gateway, "echo 1 > b; echo 1 > c")
    (gateway.workspace / "b").write_text("mine")
    refused = gateway.cli("apply", session, "--json")
    assert (refused.returncode, json.loads(refused.stdout)["paths"]) == (1, ["b"])
    assert "More is still staged" in gateway.cli("discard", session, "b").stdout
    assert gateway.cli("apply", session).returncode == 0
    assert files_in(gateway.workspace) == {"b": "mine", "c": "1\n"}


def test_staged_is_never_ignored(gateway):
    direct = gateway.session().id
    for command in (["exec", "echo 1 > d"], ["mcp"]):
        refused = gateway.cli(*command, "--staged", "--session", direct)
        assert refused.returncode and "staged" in refused.stderr
    assert not (gateway.workspace / "d").exists()
    assert '"--staged"' in gateway.cli("connect", "other", "--staged").stdout


@pytest.mark.extended
def test_only_the_work_that_diff_showed_is_applied_or_discarded(gateway):
    session = gateway.session(staged=True)
    session.bash("echo 1 > e; echo 1 > f; echo 1 > g")
    gateway.cli("diff", session.id)
    assert gateway.cli("apply", session.id, "e").returncode == 0
    assert gateway.cli("discard", session.id, "g").returncode == 0
    session.bash("echo unseen > f")
    session.end()
    gateway.cli("diff", session.id, "--name-only")
    gateway.cli("diff", session.id, "e")
    for verb in ("apply", "discard"):
        assert "has changed since" in gateway.cli(verb, session.id).stderr
    assert not (gateway.workspace / "f").exists()
    assert "+unseen" in gateway.cli("diff", session.id).stdout
    assert gateway.cli("apply", session.id).returncode == 0
    assert (gateway.workspace / "f").read_text() == "unseen\n"
