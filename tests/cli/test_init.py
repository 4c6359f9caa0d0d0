"""`callgate init`, and `callgate policy test` on what it writes."""

import json

import pytest
from typer.testing import CliRunner

from gateway.cli.main import app
from gateway.core.errors import ConfigError
from gateway.server.config import load_config


@pytest.fixture
def callgate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture
def policies(callgate):
    callgate("init", "--allow-host", "pkgs.test")
    return load_config().policies


def test_the_config_names_the_settings_with_the_hosts(callgate):
    callgate("init", "--allow-host", "https://me:pw@Pkgs.test/simple, *.cdn.test")
    [settings] = load_config().settings
    network = json.loads(settings.read_text())["sandbox"]["network"]
    assert network["allowedDomains"] == ["pkgs.test", "*.cdn.test"]


def test_every_commented_key_is_real(callgate, policies, tmp_path):
    file = tmp_path / "callgate.toml"
    lines = [line.removeprefix("# ") for line in file.read_text().splitlines()]
    keys = [line for line in lines if line.startswith("[") or line.split()[1:2] == ["="]]
    file.write_text("\n".join(keys))
    assert callgate("trust").exit_code == 0
    config = load_config()
    assert config.hooks.PreToolUse and config.egress.credentials and config.opa.allow_builtins


def test_nothing_is_overwritten_or_brought_back(callgate, policies, tmp_path):
    (tmp_path / "callgate.toml").write_text("# mine")
    (policies / "policy.rego").unlink()
    assert json.loads(callgate("init", "--preset", "autonomous", "--json").stdout)["written"] == []
    assert (tmp_path / "callgate.toml").read_text() == "# mine"


def test_a_bad_host_writes_nothing(callgate, tmp_path):
    assert callgate("init", "--allow-host", "pkgs.test:http").exit_code == 2
    assert list(tmp_path.iterdir()) == []


def test_the_sample_policy_passes_its_tests(callgate, policies):
    ran = callgate("policy", "test")
    assert (ran.exit_code, ran.stdout) == (0, "3 passed\n")


def test_a_failing_test_is_shown_with_its_line(callgate, policies):
    (policies / "more_test.rego").write_text(
        'package more_test\n\ntest_sums if {\n\tprint("adding")\n\t1 + 1 == 3\n}\n'
    )
    ran = callgate("policy", "test")
    assert ran.exit_code == 1
    assert f"{policies}/more_test.rego:5: 1 + 1 == 3" in ran.stdout
    assert "printed: adding" in ran.stdout


def test_running_no_test_is_a_failure(callgate, policies):
    ran = callgate("policy", "test", "--run", "absent", "--json")
    assert (ran.exit_code, json.loads(ran.stdout)["tests"]) == (1, [])


def test_a_misspelt_field_fails_before_any_test(callgate, policies):
    file = policies / "policy.rego"
    file.write_text(file.read_text().replace("input.writes", "input.write"))
    with pytest.raises(ConfigError, match=r"policy\.rego:\d+: .*input\.write"):
        callgate("policy", "test")
