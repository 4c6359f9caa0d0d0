import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_helpers_that_benchmarks_share_import_without_pytest():
    source = "\n".join(file.read_text() for file in (ROOT / "benchmarks").rglob("*.py"))
    shared = set(re.findall(r"^from (tests\.[\w.]+) import", source, re.MULTILINE))
    assert shared
    program = f"import sys; sys.modules['pytest'] = None; import {', '.join(shared)}"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
