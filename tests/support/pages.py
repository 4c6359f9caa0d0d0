"""The examples on a page of the docs."""

import re
import subprocess
from pathlib import Path

from tests.support.gateway import CALLGATE, PATIENCE_S

DOCS = Path(__file__).parents[2] / "docs"


def examples_in(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (DOCS / page).read_text())


def run_in_shell(example, gateway, folder, **variables):
    """Its stdout. Every command in it must succeed."""
    path = f"{Path(CALLGATE).parent}:{gateway.env['PATH']}"
    env = {**gateway.env, "PATH": path, "CALLGATE_STATE_DIR": str(gateway.state_dir), **variables}
    run = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", example],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert run.returncode == 0, run.stderr
    return run.stdout
