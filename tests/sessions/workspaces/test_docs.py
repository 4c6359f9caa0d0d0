"""The examples in docs/workspaces.md run as written."""

import tomllib

import pytest

from gateway.sessions.workspaces.config import KeptWorkspacesConfig, TransfersConfig
from tests.support.gateway import running_gateway
from tests.support.pages import examples_in, run_in_shell

PAGE = "workspaces.md"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    config = "\n".join(examples_in(PAGE, "toml"))
    with running_gateway(tmp_path_factory.mktemp("docs"), config=config, bind=False) as gateway:
        yield gateway


@pytest.mark.extended
@pytest.mark.parametrize("example", examples_in(PAGE, "sh"), ids=["commands", "http"])
def test_an_example_runs(gateway, example, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/README.md").write_text("It went in and came out.\n")
    address = {"URL": gateway.url, "TOKEN": gateway.token("admin")}
    assert "It went in and came out." in run_in_shell(example, gateway, tmp_path, **address)


def test_the_defaults_on_the_page_are_the_real_ones():
    shown = tomllib.loads(examples_in(PAGE, "toml")[-1])
    assert TransfersConfig(**shown["transfers"]) == TransfersConfig()
    assert KeptWorkspacesConfig(**shown["kept_workspaces"]) == KeptWorkspacesConfig()
