import json
import os
from pathlib import Path

import pytest

from gateway.core.errors import ConfigError
from gateway.policy.compiled_settings import join_layers
from gateway.policy.settings.advice import shadowed_domains
from gateway.policy.settings.files import load_settings, reload_settings
from gateway.policy.settings.session_layer import read_session_layer
from tests.support.policy import operator_files, save, session_in

CLEAN = json.dumps({"permissions": {"deny": ["Read(café/**)"]}}, indent=2, ensure_ascii=False)


@pytest.fixture
def load(tmp_path):
    def load(content):
        if not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        (tmp_path / "team.json").write_bytes(content)
        files = operator_files(tmp_path, settings=(tmp_path / "team.json",))
        return load_settings(files).layers(None, None)[0]

    return load


@pytest.mark.parametrize(
    "content",
    [CLEAN.encode("utf-8-sig"), CLEAN.replace("\n", "\r\n").encode(), CLEAN.encode("utf-16")],
)
def test_a_file_as_windows_saves_it_loads_the_same(load, content):
    assert load(content) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"permissions": {\n"deny": ["Bash",]}}', r"line 2, column \d+: remove the stray comma"),
        ('{\n<<<<<<< HEAD\n"a": 1}', "line 2, column 1: a merge conflict"),
        ('{\n// why\n"a": 1}', "line 2, column 1: JSON has no comments"),
        ('{"permissions": {"deny": ["Bash"],\n"deny": []}}', 'line 2: "deny" appears twice'),
        (CLEAN.encode("latin-1"), "line 4: this is not UTF-8"),
        ("", "empty"),
        ("[]", "expected an object"),
        ("[" * 100_000, "nested too deeply"),
        (" " * 2_000_001, "larger than"),
        ({"permissions": {"deny": ["Read(密钥\u200b"]}}, r'"Read\(密钥\\u200b"'),
        ({"deny": ["Bash"]}, "did you mean permissions.deny"),
        ({"permission": {"deny": ["Bash"]}}, "did you mean permissions"),
        ({"permissions": {"denny": ["Bash"]}}, "did you mean permissions.deny"),
        ({"permissions": {"Ask": ["Bash"]}}, "did you mean permissions.ask"),
        ({"permissions": {"deniedTools": ["Bash"]}}, "did you mean deniedTools"),
        ({"denied_tools": ["Bash"]}, "did you mean deniedTools"),
        ({"sandbox": {"deniedDomains": ["a.test"]}}, "mean sandbox.network.deniedDomains"),
        ({"permissions": ["Bash"]}, "permissions: expected an object"),
        ({"permissions": {"deny": "Bash"}}, "permissions.deny: expected a list"),
        ({"permissions": {"ask": [None]}}, r"permissions.ask\[0\]: null: expected a string"),
        ({"permissions": {"defaultMode": "Plan"}}, "expected one of plan"),
        ({"permissions": {"defaultMode": ["plan"]}}, "expected one of plan"),
        ({"sandbox": {"autoAllowBashIfSandboxed": "false"}}, "expected true or false"),
        ({"sandbox": {"network": {"deniedDomains": ["https://a.test"]}}}, "the host alone"),
        ({"settings": {"permissions": {"deny": ["Bash"]}}}, "its rules would be lost"),
        ({"permissions": {"files": {"deny": [".env"]}}}, "its rules would be lost"),
        ({"permissions": {"forbiddenPaths": [".env"]}}, "its rules would be lost"),
        ({"permissions": {"internet": "deny"}}, "its rules would be lost"),
        ({"sandbox": {"filesystem": {"neverOpen": ["a"]}}}, "its rules would be lost"),
        ({"permissions": {"read": {"deny": ".env"}}}, "cannot be read as rules"),
        ({"permissions": {"read": {"blocked": [".env"]}}}, "cannot be read as rules"),
        ({"permissions": {"read": [".env"]}}, "cannot be read as rules"),
        ({"deniedPaths": [".env"]}, "its rules would be lost"),
        ({"PreToolUse": [{"hooks": []}]}, "did you mean hooks"),
        ({"permissionMode": "plan"}, "did you mean permissions.defaultMode"),
        ({"defaultMode": "plan"}, "did you mean permissions.defaultMode"),
        ({"permissions": {"deny": ["ReadFile(.env)"]}}, "did you mean Read"),
        ({"permissions": {"deny": ["run_shell_command(rm)"]}}, "did you mean Bash"),
        ({"permissions": {"deny": ["Read(^secret.*)"]}}, "not a regular expression"),
        ({"permissions": {"deny": ["WebSearch(a), Read(b)"]}}, "a string of its own"),
        ({"sandbox": {"credentials": {"files": [{"file": "a"}]}}}, 'expected {"path"'),
        ({"env": {"A B": "1"}}, "not a variable's name"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_file_is_refused_with_its_place(load, content, message):
    with pytest.raises(ConfigError, match=rf"team\.json: .*{message}"):
        load(content)


@pytest.mark.parametrize(
    ("document", "warning"),
    [
        ({"permissions": {"edit": {"deny": ["*.lock"]}}}, '{"deny": ["Edit(*.lock)"]}'),
        ({"permissions": {"bash": {"rm *": "ask"}}}, '{"ask": ["Bash(rm *)"]}'),
        ({"permissions": {"alow": ["Bash"]}}, "did you mean permissions.allow"),
        ({"permissions": {"allow": ["Bash(tox"]}}, "this rule is skipped"),
        ({"permissions": {"deny": ["Read(/etc/passwd)"]}}, "starts with //"),
        ({"permissions": {"deny": ["Read(a/**)", "Read(!a/b)"]}}, "reopens nothing"),
        ({"permissions": {"deny": ["TeamCreate(x)"]}}, "no tool named TeamCreate"),
        ({"permissions": {"deny": ["web_search"]}}, "no tool named web_search"),
        ({"permissions": {"ask": ["PowerShell(a) | b(c)"]}}, "no tool named PowerShell"),
        ({"permissions": {"defaultMode": "delegate"}}, "no such mode"),
        ({"sandbox": {"filesystem": {"disabled": True}}}, "filesystem.disabled does not apply"),
        ({"deniedMcpServers": [{"serverUrl": "https://a.test"}]}, "known by serverName"),
        ({"permissions": {"deny": ["Teleport"]}}, "no tool named Teleport"),
        ({"settings": {"permissions": {"allow": ["Bash"]}}}, "with the rules in it"),
        ({"permissions": {"additionalDirectories": ["absent"]}}, "not a directory"),
    ],
)
def test_what_cannot_apply_is_warned_of(load, document, warning):
    [found] = load(document).warnings
    assert found.startswith("team.json: ")
    assert warning in found


def test_claude_codes_other_keys_load_quietly(load):
    document = {
        "$schema": "x",
        "model": "x",
        "statusLine": {"type": "command"},
        "disableAllHooks": False,
        "permissions": {"disableAutoMode": "disable"},
        "autoMode": {"deny": ["Anything risky"]},
        "disabledMcpjsonServers": ["files"],
        "blockedMarketplaces": [{"source": "github"}],
        "sandbox": {
            "enabled": True,
            "excludedCommands": ["docker"],
            "network": {"allowManagedDomainsOnly": True, "allowLocalBinding": True},
        },
    }
    assert load(document).warnings == ()


def test_every_list_that_denies_is_read(load):
    document = {
        "deniedTools": ["Grep"],
        "disallowedTools": ["Glob"],
        "sandbox": {"filesystem": {"denyRead": ["/etc/a"], "denyWrite": ["./b"]}},
    }
    assert [rule.text for rule in load(document).deny] == [
        *("Grep", "Glob", "Read(//etc/a)", "Edit(./b)")
    ]


@pytest.mark.parametrize(
    ("allowed", "denied", "hidden"),
    [
        ("pkgs.test", "*", True),
        ("*.a.test:443", "*.test", True),
        ("*", "*", True),
        ("*.test", "a.test", False),
        ("a.test", "a.test:22", False),
        ("*", "*.test", False),
    ],
)
def test_finds_an_allowed_host_that_a_denial_covers(load, allowed, denied, hidden):
    network = {"allowedDomains": [allowed], "deniedDomains": ["other.example", denied]}
    layer = load({"sandbox": {"network": network}})
    assert list(shadowed_domains(layer.allow, layer.deny).values()) == [layer.deny[1]] * hidden


def test_a_deleted_file_keeps_its_rules(tmp_path):
    team = save(tmp_path / "team.json", {"deniedTools": ["Bash"]})
    before = load_settings(operator_files(tmp_path, settings=(team,)))
    team.unlink()
    after = reload_settings(before)
    assert (after.layers(None, None), after.digest) == (before.layers(None, None), before.digest)
    assert "cannot be read" in after.problems[0]


def test_a_named_pipe_in_a_workspace_is_refused_at_once(tmp_path):
    (tmp_path / ".claude").mkdir()
    os.mkfifo(tmp_path / ".claude" / "settings.json")
    with pytest.raises(ConfigError, match="not a regular file"):
        load_settings(operator_files(tmp_path, workspaces=(tmp_path,)))


def test_a_session_cannot_mask_the_script_of_a_hook(load, tmp_path):
    handler = {"type": "command", "command": "sh tools/check.sh"}
    hooks = {"PreToolUse": [{"hooks": [handler]}]}
    operator = load({"hooks": hooks, "permissions": {"deny": ["Edit(/tools/**)"]}})
    agent = read_session_layer({"permissions": {"deny": ["Read(*.sh)"]}})
    rules = join_layers([operator, agent], session_in().workspace, operator_files(tmp_path))
    [mask] = rules.boundary.read_denied
    paths = ("/workspace/tools/check.sh", "/workspace/.claude/hooks/a.sh", "/workspace/a.sh")
    assert [mask.matches(path) for path in paths] == [False, False, True]


@pytest.mark.parametrize(
    "document",
    [
        *(
            {"permissions": {"deny": [rule]}}
            for rule in (
                "Read('notes.txt')",
                'Read("notes.txt")',
                "Read(`notes.txt`)",
                "Read(\N{LEFT DOUBLE QUOTATION MARK}notes.txt\N{RIGHT DOUBLE QUOTATION MARK})",
                "Read(plans.txt, notes.txt)",
                "Read('plans.txt' 'notes.txt')",
                "Read(file:notes.txt)",
                "Read(~/project/notes.txt)",
                "Read(~/**/notes.txt)",
                "Read(/home/ann/project/notes.txt)",
                "Read(//home/*/project/notes.txt)",
            )
        ),
        {"permissions": {"read": {"deny": ["notes.txt"]}}},
        {"permissions": {"Read": {"*.txt": "deny"}}},
        {"sandbox": {"credentials": {"files": [{"path": "./notes.txt", "mode": "deny"}]}}},
        {"sandbox": {"credentials": {"files": [{"path": "~/project/notes.txt", "mode": "mask"}]}}},
    ],
    ids=str,
)
def test_a_denial_holds_however_it_is_spelt(load, tmp_path, monkeypatch, document):
    monkeypatch.setenv("HOME", "/home/ann")
    workspace = session_in(Path("/home/ann/project")).workspace
    denied = join_layers([load(document)], workspace, operator_files(tmp_path)).boundary.read_denied
    assert any(each.matches("/workspace/notes.txt") for each in denied)
    assert not any(each.matches("/workspace/main.py") for each in denied)


@pytest.mark.parametrize("rule", ["Read(~/**)", "Read(~/)", "Read(//home/**)", "Read(C:\\keys)"])
def test_a_rule_about_the_rest_of_the_host_leaves_the_workspace_open(
    load, tmp_path, monkeypatch, rule
):
    monkeypatch.setenv("HOME", "/home/ann")
    layer = load({"permissions": {"deny": [rule]}})
    workspace = session_in(Path("/home/ann/project")).workspace
    denied = join_layers([layer], workspace, operator_files(tmp_path)).boundary.read_denied
    assert denied and not any(each.matches("/workspace/main.py") for each in denied)


def test_denied_variables_and_servers_are_obeyed(load, tmp_path):
    credentials = {"envVars": [{"name": "NPM_TOKEN", "mode": "deny"}]}
    lower = load(
        {"sandbox": {"credentials": credentials}, "deniedMcpServers": [{"serverName": "db"}]}
    )
    upper = load({"env": {"NPM_TOKEN": "x", "CI": "1"}})
    rules = join_layers([lower, upper], session_in().workspace, operator_files(tmp_path))
    assert rules.boundary.env == {"CI": "1"}
    assert lower.deny[0].names_whole("mcp__db__query")
