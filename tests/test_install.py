"""Callgate installed outside the checkout, with no extras."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.gateway import Gateway

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]


def built_wheel(folder):
    """By way of the source distribution, as a release is built."""
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_copy_runs_a_call(source, tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pinned = ["--constraint", ROOT / "requirements.txt"]
    subprocess.run([venv / "bin/pip", "install", "-q", *pinned, source(tmp_path)], check=True)
    gateway = Gateway(tmp_path)
    gateway.program = [venv / "bin/callgate"]
    (gateway.workspace / "note").write_text("hello\n")
    try:
        gateway.start()
        assert gateway.cli("exec", "cat note").stdout == "hello\n"
        assert "callgate[agent]" in gateway.cli("agent", "--model", "any", "task").stderr
    finally:
        gateway.close()
