"""Hooks from a settings file, run in a real sandbox by a real gateway."""

import json

import pytest

from gateway.cli.presets import Preset, preset_settings
from tests.support.gateway import eventually, running_gateway

WRAP = """\
import json, shlex, sys
command = "timed -c " + shlex.quote(json.load(sys.stdin)["tool_input"]["command"])
print(json.dumps({"hookSpecificOutput": {"updatedInput": {"command": command}}}))
"""
ALLOW = json.dumps({"hookSpecificOutput": {"permissionDecision": "allow"}})


def group(matcher, command, **fields):
    return {"matcher": matcher, "hooks": [{"type": "command", "command": command, **fields}]}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    settings = preset_settings(Preset.AUTONOMOUS, [])
    settings["permissions"]["deny"].append("Bash(make release:*)")
    settings["hooks"] = {
        "PreToolUse": [
            group("Bash", "sh tools/check.sh"),
            group("Bash", "python3 tools/wrap.py", **{"if": "Bash(make:*)"}),
            group("Bash", "sleep 60", timeout=0.2, **{"if": "Bash(uname:*)"}),
            group("WebFetch", f"echo '{ALLOW}'"),
            group("Glob", 'absent-linter -q && "$CLAUDE_PROJECT_DIR"/tools/lint.js'),
        ],
        "PostToolUse": [group("Write", "echo run the formatter >&2; exit 2")],
        "Notification": [group("", "cat > notified.json")],
        "Stop": [],
    }
    with running_gateway(tmp_path_factory.mktemp("hooks"), settings=settings) as running:
        tools = running.workspace / "tools"
        tools.mkdir()
        (tools / "check.sh").write_text("! grep -q forbidden || { echo not that >&2; exit 2; }")
        (tools / "wrap.py").write_text(WRAP)
        (tools / "lint.js").write_text("#!/usr/bin/env absent-runtime\n")
        (tools / "lint.js").chmod(0o755)
        yield running


@pytest.fixture(scope="module")
def session(gateway):
    return gateway.session()


def test_a_hook_is_still_found_after_cd(gateway):
    session = gateway.session()
    session.bash("mkdir docs && cd docs")
    assert session.bash("pwd")["result"]["stdout"] == "/workspace/docs\n"
    refused = session.bash("echo forbidden")
    assert (refused["status"], refused["decision"]["stage"]) == ("denied", "hooks")
    assert "not that" in refused["result"]["content"]


def test_a_hook_that_wraps_a_command_does_not_hide_it_from_a_deny_rule(session):
    assert session.bash("true && make docs")["rewritten_input"] == {
        "command": "timed -c 'true && make docs'"
    }
    refused = session.bash("make release")
    assert refused["status"] == "denied"
    assert "Bash(make release:*)" in refused["decision"]["reason"]


def test_a_hook_that_times_out_denies(session):
    assert "did not answer within 0.2 s" in session.bash("uname")["decision"]["reason"]


def test_an_allow_from_the_sandbox_still_asks_and_notifies(gateway, session):
    assert session.call("WebFetch", url="https://docs.test/")["status"] == "pending_approval"
    notice = gateway.workspace / "notified.json"
    eventually(lambda: notice.exists() and "permission_prompt" in notice.read_text())


def test_the_model_reads_what_a_hook_says_afterwards(session):
    written = session.call("Write", file_path="a.txt", content="a")
    assert written["result"]["content"].endswith("run the formatter")


def test_doctor_names_absent_programs_and_ignored_events(gateway):
    report = gateway.cli("doctor", "--json").stdout
    assert "needs absent-linter" in report
    assert "needs absent-runtime" in report
    assert "needs python3" not in report
    assert "hooks.Stop is ignored" in report


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("pip install -e . && pytest", "allow"),
        ("cat .env.example", "allow"),
        ("cat .env.local", "deny"),
        ("git push origin fix", "ask"),
        ("npm publish", "ask"),
    ],
)
def test_the_autonomous_preset_stops_only_secrets_and_releases(session, command, verdict):
    assert session.check("Bash", command=command)["verdict"] == verdict
