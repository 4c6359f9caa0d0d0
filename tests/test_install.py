"""Callgate, and its SDK alone, installed outside the checkout."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.gateway import Gateway

ROOT = Path(__file__).parents[1]
CLIENT = ROOT / "packaging/client"

_USE_THE_SDK = """
from importlib.metadata import version
from importlib.util import find_spec
from gateway.client import Callgate

assert not any(map(find_spec, ["gateway.server", "docker", "fastapi", "sqlalchemy"]))
with Callgate() as gate, gate.session() as session:
    print(version("callgate-client"), session.bash("cat note").result.content)
"""


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def built_wheel(source, folder):
    """By way of the source distribution, as a release is built."""
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, source], check=True)
    return next(folder.glob("*.whl"))


def git_url(source, folder):
    url = f"git+{ROOT.as_uri()}"
    return url if source == ROOT else f"{url}#subdirectory={source.relative_to(ROOT)}"


def install(requirement, folder):
    """Into a new venv, with no extras. Returns the folder of its programs."""
    venv = folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pinned = ["--constraint", ROOT / "requirements.txt"]
    subprocess.run([venv / "bin/pip", "install", "-q", *pinned, requirement], check=True)
    return venv / "bin"


@pytest.fixture
def unstarted(tmp_path):
    gateway = Gateway(tmp_path)
    (gateway.workspace / "note").write_text("hello\n")
    yield gateway
    gateway.close()


@pytest.mark.extended
@pytest.mark.timeout(900)
@pytest.mark.parametrize("packaged", [built_wheel, git_url])
def test_an_installed_copy_runs_a_call(packaged, unstarted, tmp_path):
    unstarted.program = [install(packaged(ROOT, tmp_path), tmp_path) / "callgate"]
    gateway = unstarted.start()
    assert gateway.cli("exec", "cat note").stdout == "hello\n"
    assert "callgate[agent]" in gateway.cli("agent", "--model", "any", "task").stderr


@pytest.mark.extended
@pytest.mark.timeout(900)
@pytest.mark.parametrize("packaged", [built_wheel, git_url])
def test_the_sdk_alone_makes_a_call(packaged, unstarted, tmp_path):
    python = install(packaged(CLIENT, tmp_path), tmp_path) / "python"
    gateway = unstarted.start()
    env = {**gateway.env, "CALLGATE_URL": gateway.url, "CALLGATE_TOKEN": gateway.token("agent")}
    # -I keeps the checkout off the module path.
    run = subprocess.run(
        [python, "-I", "-c", _USE_THE_SDK], env=env, capture_output=True, text=True
    )
    assert run.stdout.split() == [project(ROOT)["version"], "hello"], run.stderr


def test_the_sdk_alone_asks_for_the_same_versions_as_the_server():
    client, server = project(CLIENT), project(ROOT)
    assert client["requires-python"] == server["requires-python"]
    assert set(client["dependencies"]) <= set(server["dependencies"])
    for extra, requirements in client["optional-dependencies"].items():
        assert requirements == server["optional-dependencies"][extra]
