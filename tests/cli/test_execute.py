"""`exec`, `call`, `check` and `doctor`, as typed."""

import json
import subprocess

import pytest

from tests.support.gateway import CALLGATE, Gateway, eventually, running_gateway

SETTINGS = {
    "permissions": {"allow": ["Bash"], "ask": ["Bash(touch:*)"], "deny": ["Bash(rm:*)"]},
    "hooks": {
        "PostToolUse": [{"matcher": "Edit", "hooks": [{"type": "command", "command": "absent"}]}]
    },
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with running_gateway(tmp_path_factory.mktemp("run"), settings=SETTINGS) as gateway:
        yield gateway


def test_exec_keeps_the_streams_apart_and_exits_with_the_commands_code(gateway):
    done = gateway.cli("exec", "echo out; echo err >&2; exit 7")
    assert (done.returncode, done.stdout, done.stderr) == (7, "out\n", "err\n")


def test_a_denial_and_a_timeout_have_codes_of_their_own(gateway):
    denied = gateway.cli("exec", "--json", "--", "rm", "a b")
    assert denied.returncode == 126
    assert json.loads(denied.stdout)["input"]["command"] == "rm 'a b'"
    assert gateway.cli("exec", "--timeout", "0.1", "sleep 60").returncode == 124


def test_exec_waits_for_an_approval_given_from_another_terminal(gateway):
    command = [CALLGATE, "--state-dir", gateway.state_dir, "exec", "touch made"]
    with subprocess.Popen(command, env=gateway.env, stderr=subprocess.PIPE, text=True) as waiting:
        [asked] = eventually(lambda: gateway.approver.get("/v1/approvals").json()["items"])
        assert gateway.cli("approvals", "allow", asked["id"]).returncode == 0
        assert waiting.wait() == 0
    assert (gateway.workspace / "made").exists()


def test_call_prints_what_a_model_would_read(gateway):
    done = gateway.cli("call", "Read", "-", input='{"file_path": "absent.txt"}')
    assert (done.returncode, "absent.txt" in done.stdout) == (1, True)
    refused = gateway.cli("call", "Read", "{}")
    assert (refused.returncode, "input.file_path" in refused.stderr) == (125, True)


def test_check_shows_each_part_with_its_rule_and_file(gateway):
    shown = gateway.cli("check", "--input", "ls && rm x").stdout
    [row] = [line for line in shown.splitlines() if line.split()[:3] == ["deny", "rm", "x"]]
    assert row.split()[3] == "Bash(rm:*)"
    assert "settings.json" in row
    assert '"program": "rm"' in shown
    assert "\\n" not in shown


def test_doctor_names_a_hook_program_that_the_image_lacks(gateway):
    findings = json.loads(gateway.cli("doctor", "--json").stdout)["items"]
    assert [each["level"] for each in findings if "absent" in each["message"]] == ["warning"]


def test_with_no_gateway_a_command_says_how_to_start_one(tmp_path):
    done = Gateway(tmp_path).cli("exec", "ls")
    assert (done.returncode, "callgate serve" in done.stderr) == (125, True)
