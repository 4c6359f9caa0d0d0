"""The examples in docs/workspaces.md, against a gateway installed from a wheel with no extra."""

import subprocess
import sys
import tomllib
import venv

import pytest

from gateway.workspaces.config import KeptWorkspacesConfig, TransfersConfig
from tests.support.gateway import Gateway
from tests.support.pages import DOCS, examples_in, run_in_shell

PAGE = "workspaces.md"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel is built from the sdist, so the runner's links must survive both."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "build", "-o", folder, DOCS.parent], check=True)
    venv.create(folder / "venv", with_pip=True)
    subprocess.run([folder / "venv/bin/pip", "install", "-q", *folder.glob("*.whl")], check=True)
    gateway = Gateway(folder / "gateway", config="\n".join(examples_in(PAGE, "toml")), bind=False)
    gateway.program = [folder / "venv/bin/callgate"]
    try:
        yield gateway.start()
    finally:
        gateway.close()


@pytest.mark.extended
@pytest.mark.parametrize("example", examples_in(PAGE, "sh"), ids=["commands", "http"])
def test_an_example_runs(installed, example, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/README.md").write_text("It went in and came out.\n")
    address = {"URL": installed.url, "TOKEN": installed.token("agent")}
    assert "It went in and came out." in run_in_shell(example, installed, tmp_path, **address)


def test_the_defaults_on_the_page_are_the_real_ones():
    shown = tomllib.loads(examples_in(PAGE, "toml")[-1])
    assert TransfersConfig(**shown["transfers"]) == TransfersConfig()
    assert KeptWorkspacesConfig(**shown["kept_workspaces"]) == KeptWorkspacesConfig()
