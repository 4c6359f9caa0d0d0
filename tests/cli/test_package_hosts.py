import pytest

from gateway.cli.package_hosts import configured_hosts
from gateway.core.errors import ConfigError


def test_hosts_come_from_pip_and_npm_without_their_passwords(tmp_path):
    (tmp_path / "pip.conf").write_text(
        "\ufeff[global]\r\nindex_url = https://me:p%40ss@Pip.test:8443/simple\r\n"
        "extra-index-url =\r\n  https://extra.test/simple\r\n  file:///wheels\r\n"
    )
    (tmp_path / ".npmrc").write_text(
        '; registry=https://old.test\nregistry="https://npm.test/"\n'
        "@team:registry=https://${SCOPED}/\n//npm.test/:_authToken=s3cret\n"
    )
    environment = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "SCOPED": "team.test"}
    assert configured_hosts(environment, tmp_path) == [
        "pip.test:8443",
        "extra.test",
        "npm.test",
        "team.test",
    ]


def test_variables_win_over_files(tmp_path):
    (tmp_path / ".npmrc").write_text("registry=https://old.test/")
    environment = {
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_INDEX_URL": "https://pip.test/simple",
        "NPM_CONFIG_REGISTRY": "https://npm.test",
    }
    assert configured_hosts(environment, tmp_path) == ["pip.test", "npm.test"]


def test_a_broken_pip_config_is_named_but_not_quoted(tmp_path):
    (tmp_path / "pip.conf").write_text("index-url = https://me:s3cret@pip.test")
    with pytest.raises(ConfigError, match=r"pip\.conf: not a valid pip configuration$"):
        configured_hosts({"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}, tmp_path)
