"""Anthropic's own tools become ours before they are judged."""

import pytest

from gateway.core.errors import InvalidInput
from gateway.core.tools.validation import validate_call

EDITOR = "str_replace_based_edit_tool"


@pytest.mark.parametrize(
    ("given", "tool", "ours"),
    [
        ({"command": "view"}, "Read", {"list_folder": True}),
        (
            {"command": "view", "view_range": [3, 5]},
            "Read",
            {"offset": 3, "limit": 3, "list_folder": True},
        ),
        ({"command": "view", "view_range": [3, -1]}, "Read", {"offset": 3, "list_folder": True}),
        ({"command": "create", "file_text": ""}, "Write", {"content": ""}),
        ({"command": "str_replace", "old_str": "a"}, "Edit", {"old_string": "a", "new_string": ""}),
        (
            {"command": "insert", "insert_line": 0, "new_str": "b"},
            "Edit",
            {"old_string": "", "new_string": "b", "insert_line": 0},
        ),
    ],
)
def test_editor_commands_become_file_tools(given, tool, ours):
    call = validate_call(EDITOR, {"path": "a.txt", **given})
    assert (call.tool, call.input) == (tool, {"file_path": "a.txt", **ours})


@pytest.mark.parametrize(
    ("tool", "given", "field"),
    [
        ("bash", {}, "input"),
        ("bash", {"command": "ls", "restart": True}, "input"),
        ("bash", {"command": "a\0b"}, "input.command"),
        (EDITOR, {"command": "undo_edit", "path": "a"}, "input.command"),
        (EDITOR, {"command": "view"}, "input.path"),
        (EDITOR, {"command": "view", "path": "a", "view_range": [5, 2]}, "input.view_range"),
        (EDITOR, {"command": "view", "path": "a", "view_range": [0, 2]}, "input.view_range.0"),
        (EDITOR, {"command": "create", "path": "a"}, "input.file_text"),
        (EDITOR, {"command": "str_replace", "path": "a", "old_str": ""}, "input.old_str"),
        (EDITOR, {"command": "insert", "path": "a", "insert_text": "b"}, "input.insert_line"),
        (EDITOR, {"command": "insert", "path": "a", "insert_line": 1}, "input.insert_text"),
    ],
)
def test_a_mistake_names_the_dialects_own_field(tool, given, field):
    with pytest.raises(InvalidInput) as raised:
        validate_call(tool, given)
    assert raised.value.field == field


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    deny = ["Bash(git push:*)", "Read(.env)", "Edit(locked.txt)"]
    settings = {"permissions": {"defaultMode": "acceptEdits", "deny": deny}}
    with serve(tmp_path_factory.mktemp("dialects"), settings=settings) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def session(gateway):
    return gateway.session()


@pytest.mark.parametrize(
    ("tool", "given"),
    [
        ("bash", {"command": "git push origin main"}),
        (EDITOR, {"command": "view", "path": ".env"}),
        (EDITOR, {"command": "create", "path": "locked.txt", "file_text": "x"}),
        (EDITOR, {"command": "str_replace", "path": "locked.txt", "old_str": "x"}),
        (EDITOR, {"command": "insert", "path": "locked.txt", "insert_line": 0, "insert_text": "x"}),
    ],
)
def test_one_rule_covers_both_spellings(session, tool, given):
    assert session.check(tool, **given)["verdict"] == "deny"
    assert session.call(tool, **given)["status"] == "denied"


@pytest.mark.parametrize(
    ("before", "line", "after"),
    [
        (b"a\nb\n", 0, b"x\ny\na\nb\n"),
        (b"a\nb\n", 1, b"a\nx\ny\nb\n"),
        (b"a\nb", 2, b"a\nb\nx\ny\n"),
        (b"", 0, b"x\ny\n"),
        (b"\xef\xbb\xbfa\xe9\r\nb\r\n", 0, b"\xef\xbb\xbfx\r\ny\r\na\xe9\r\nb\r\n"),
        (b"a\n", 2, None),
    ],
)
def test_insert_adds_whole_lines_and_keeps_every_other_byte(gateway, session, before, line, after):
    file = gateway.workspace / "notes.txt"
    file.write_bytes(before)
    call = session.call(
        EDITOR, command="insert", path="notes.txt", insert_line=line, insert_text="x\ny"
    )
    assert call["result"]["is_error"] == (after is None)
    assert file.read_bytes() == (after or before)


def test_viewing_a_folder_lists_what_may_be_read(gateway, session):
    folder = gateway.workspace / "app"
    (folder / "src").mkdir(parents=True)
    (folder / "main.py").touch()
    (folder / ".env").touch()
    content = session.call(EDITOR, command="view", path="app")["result"]["content"]
    assert content.split("\n\n")[0] == "/workspace/app holds:\nmain.py\nsrc/"


def test_restart_returns_to_the_workspace_without_asking(gateway):
    session = gateway.session(mode="default")
    session.call("bash", command="cd /tmp")
    assert session.get()["cwd"] == "/tmp"
    assert session.call("bash", restart=True)["status"] == "completed"
    assert session.get()["cwd"] == "/workspace"
