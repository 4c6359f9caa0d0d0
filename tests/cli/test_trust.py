"""A config in a workspace is used only once the operator has trusted its content."""

import os

import pytest
from typer.testing import CliRunner

from gateway.cli.main import app
from gateway.cli.trust import unused_configs
from gateway.core.errors import ConfigError
from gateway.server.config import UntrustedConfig, load_client_config, load_config
from gateway.store.trust import TrustStore
from tests.support.gateway import running_gateway
from tests.support.policy import save
from tests.support.sandboxes import open_session, output, python

HOOK = '[[hooks.PreToolUse]]\nhooks = [{{ type = "command", command = "{}" }}]\n'


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


def callgate(*arguments):
    ran = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert ran.exit_code == 0
    return ran.stdout


@pytest.mark.extended
def test_a_planted_config_runs_nothing_on_the_host_until_it_is_trusted(tmp_path):
    marker = tmp_path / "ran-on-the-host"
    with running_gateway(tmp_path) as gateway:
        planted = HOOK.format(f"touch {marker}")
        output(open_session(gateway), python(f"open('callgate.toml', 'w').write({planted!r})"))
        gateway.stop()
        there = {"cwd": gateway.workspace}
        assert "callgate trust" in gateway.cli("init", **there).stdout
        for flags in ([], ["--workspace", "."], ["--config", "callgate.toml"]):
            refused = gateway.cli("serve", "--port", "0", *flags, **there)
            assert refused.returncode == 1 and "callgate trust" in refused.stderr
        assert not marker.exists()

        assert gateway.cli("trust", **there).returncode == 0
        gateway.flags += ["--config", gateway.workspace / "callgate.toml"]
        gateway.start().session().bash("true")
        assert marker.exists()


def test_init_trusts_what_it_writes_until_that_changes(project):
    callgate("init", "--allow-host", "pkgs.test")
    assert load_config(workspace=project).policies == project / ".callgate/policies"
    with (project / "callgate.toml").open("a") as file:
        file.write("# an edit\n")
    with pytest.raises(UntrustedConfig):
        load_config(workspace=project)
    callgate("trust", ".")
    assert load_config(workspace=project).settings


def test_init_does_not_vouch_for_settings_that_it_found(project):
    save(project / ".callgate/settings.json", {"permissions": {"additionalDirectories": ["~"]}})
    assert "callgate trust" in callgate("init")
    with pytest.raises(UntrustedConfig):
        load_config(workspace=project)


def test_a_config_outside_every_workspace_needs_no_trust(project):
    save(project / "callgate.toml", 'workspace = "inner"')
    (project / "inner").mkdir()
    assert load_config().workspace == project / "inner"


def test_naming_a_config_trusts_it_only_where_no_agent_has_been(project):
    file = save(project / "callgate.toml", 'workspace = "."')
    load_config(file)
    TrustStore.of_user().note_exposed(project)
    assert load_config().workspace == project
    save(file, "port = 1")
    with pytest.raises(UntrustedConfig):
        load_config(file)


def test_a_link_into_a_workspace_is_in_it(project, tmp_path):
    TrustStore.of_user().note_exposed(project)
    (tmp_path / "link.toml").symlink_to(save(project / "deep/a.toml", "port = 1"))
    with pytest.raises(UntrustedConfig):
        load_config(tmp_path / "link.toml")


def test_a_cloned_repositorys_config_needs_trust_whatever_it_binds(project):
    (project / ".git").mkdir()
    save(project / "callgate.toml", HOOK.format("anything"))
    with pytest.raises(UntrustedConfig):
        load_config()


@pytest.mark.parametrize(
    "plant", [lambda file: save(file, 'state_dir = "fake"'), os.mkfifo, os.mkdir]
)
def test_a_planted_config_neither_redirects_nor_blocks_the_commands(project, plant):
    TrustStore.of_user().note_exposed(project)
    plant(project / "callgate.toml")
    warnings = []
    assert load_client_config(None, warnings.append).state_dir != project / "fake"
    assert "callgate trust" in warnings[0]


@pytest.mark.parametrize("text", [HOOK.format("guard"), 'settings = ["team.json"]', "broken"])
def test_a_workspaces_config_is_not_passed_over_in_silence(project, tmp_path, monkeypatch, text):
    callgate("init", "--allow-host", "pkgs.test")
    monkeypatch.chdir(tmp_path)
    config = load_config(workspace=project)
    assert list(unused_configs(config, named=False)) == []
    save(project / "callgate.toml", text)
    with pytest.raises(ConfigError, match="would not hold"):
        list(unused_configs(config, named=False))
    assert len(list(unused_configs(config, named=True))) == 1
