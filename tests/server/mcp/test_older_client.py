"""The official `mcp` 1.x client, which cannot be installed beside 2.x."""

import fcntl
import json
import subprocess
import sys
from pathlib import Path

import platformdirs
import pytest

from tests.support.gateway import CALLGATE, PATIENCE_S, eventually, running_gateway

pytestmark = pytest.mark.extended
VERSION = "1.30.0"


@pytest.fixture(scope="module")
def older_python():
    cache = platformdirs.user_cache_path("callgate", ensure_exists=True)
    venv = cache / f"mcp-{VERSION}-{sys.implementation.cache_tag}"
    python = venv / "bin/python"
    with (cache / "mcp-older.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (venv / "complete").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", f"mcp=={VERSION}"], check=True)
            (venv / "complete").touch()
    return python


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    settings = {"permissions": {"deny": ["Bash(rm:*)"]}}
    with running_gateway(tmp_path_factory.mktemp("older"), settings=settings) as gateway:
        yield gateway


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_a_call_a_denial_and_an_approval(older_python, gateway, transport):
    wait = str(PATIENCE_S)
    headers = {"Authorization": f"Bearer {gateway.token('agent')}", "Callgate-Wait": wait}
    args = ["mcp", "--state-dir", str(gateway.state_dir), "--wait", wait]
    server = {
        "http": {"url": f"{gateway.url}/mcp", "headers": headers},
        "stdio": {"command": CALLGATE, "args": args},
    }[transport]
    commands = ["pwd", "rm notes", f"touch {transport} && echo made"]
    program = [older_python, Path(__file__).with_name("older_client.py"), json.dumps(server)]
    with subprocess.Popen([*program, *commands], stdout=subprocess.PIPE) as client:
        greeting, ran, denied = (json.loads(client.stdout.readline()) for _ in range(3))
        (approval,) = eventually(lambda: gateway.approver.get("/v1/approvals").json()["items"])
        assert not (gateway.workspace / transport).exists()
        gateway.answer({"approval_id": approval["id"]}).raise_for_status()
        approved = json.loads(client.stdout.readline())
    assert client.returncode == 0
    assert greeting["version"] == VERSION and "WaitForCall" in greeting["tools"]
    assert (ran[0], ran[1].strip()) == (False, "/workspace")
    assert denied[0] and "Bash(rm:*)" in denied[1]
    assert (approved[0], approved[1].strip()) == (False, "made")
