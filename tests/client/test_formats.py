"""Providers' blocks, at their edges."""

import base64
import json
from types import SimpleNamespace

import pytest

from gateway.client import InvalidInput
from gateway.client.tool_lists import update_tools

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


def function_call(name, arguments):
    return {"type": "function_call", "call_id": "call_0", "name": name, "arguments": arguments}


def shell(session, *commands, **action):
    block = {"type": "shell_call", "call_id": "c", "action": {"commands": commands, **action}}
    return session.respond(block)["output"]


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("Bash", '{"command": ', "not valid JSON"),
        ("Bash", "[" * 100_000, "not valid JSON"),
        ("Bash", '["ls"]', "JSON object"),
        ("Bash", "", "input.command: Field required"),
        ("Bash", '{"command": "echo \\ud800"}', "not valid JSON"),
        ("grep", "{}", "did you mean Grep?"),
    ],
    ids=range(6),
)
def test_a_models_mistake_comes_back_as_a_result(session, name, arguments, told):
    output = session.respond(function_call(name, arguments))["output"]
    assert told in output and output.endswith("Nothing ran.")


def test_what_is_no_tool_call_is_the_callers_mistake(session):
    for block in ({"type": "text", "text": "hi"}, {"type": "tool_use", "name": "Bash"}, "ls"):
        with pytest.raises(InvalidInput, match="block"):
            session.respond(block)
    assert session.respond_all([{"type": "text", "text": "hi"}]) == session.respond_all(None) == []


def test_a_repeated_block_id_runs_again_unless_it_is_given_as_the_key(session, file):
    block = function_call("Bash", json.dumps({"command": f"echo x | tee -a {file.name}"}))
    for key in (None, None, file.name, file.name):
        session.respond(block, key=key)
    assert file.read_text() == "x\n" * 3


def test_a_picture_comes_back_as_one(session, file):
    file.write_bytes(PNG)
    data, read = base64.b64encode(PNG).decode(), {"file_path": file.name}
    anthropic = session.respond({"type": "tool_use", "id": "t", "name": "Read", "input": read})
    source = {"type": "base64", "media_type": "image/png", "data": data}
    assert anthropic["content"][1] == {"type": "image", "source": source}
    openai = session.respond(function_call("Read", json.dumps(read)))
    assert openai["output"][1]["image_url"] == f"data:image/png;base64,{data}"


def test_shell_commands_go_on_after_a_failure_and_stop_at_a_denial(session):
    failed, quiet, denied, skipped = shell(
        session, "echo out; echo err >&2; exit 3", "sleep 0", "git push", "echo late"
    )
    exited = {"type": "exit", "exit_code": 3}
    assert failed == {"stdout": "out\n", "stderr": "err\n", "outcome": exited}
    assert quiet == {"stdout": "", "stderr": "", "outcome": {**exited, "exit_code": 0}}
    assert denied["outcome"]["exit_code"] == 126 and "Permission denied" in denied["stderr"]
    assert skipped["outcome"]["exit_code"] == 125 and skipped["stdout"] == ""


def test_a_shell_timeout_is_reported_as_one(session):
    (output,) = shell(session, "sleep 600", timeout_ms=100)
    assert output["outcome"] == {"type": "timeout"} and "timed out" in output["stderr"]


@pytest.mark.docker
def test_a_local_shell_calls_words_stay_words(session):
    def run(*command, **action):
        action = {"type": "exec", "command": command, **action}
        reply = session.respond({"type": "local_shell_call", "call_id": "c", "action": action})
        return json.loads(reply["output"])

    assert run("echo", "$HOME; `id`", "it's")["stdout"] == "$HOME; `id` it's\n"
    assert run("printenv", "A", env={"A": "$(id) x"})["stdout"] == "$(id) x\n"
    assert run("printenv", "A;B", env={"A;B": "1"})["stdout"] == "1\n"
    assert run("pwd", working_directory="/tmp")["stdout"] == "/tmp\n"
    assert session.describe().cwd == "/workspace"
    assert run("bash", "-lc", "git push")["exit_code"] == 126


def test_a_changed_tool_list_keeps_the_users_choices():
    def named(*names, by="gateway"):
        return [SimpleNamespace(name=name, by=by) for name in names]

    tools = named("Read", "Gone", by="old") + named("mine", by="user")
    update_tools(tools, named("Bash", "Read", "New"), offered={"Bash", "Read", "Gone"})
    assert tools == named("Read") + named("mine", by="user") + named("New")
