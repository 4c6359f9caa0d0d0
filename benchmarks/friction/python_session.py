"""The task: make the tests pass, add `--json`, and check the web page."""

from benchmarks.friction.steps import (
    bash,
    edit,
    glob,
    grep,
    job_output,
    kill_job,
    read,
    start_job,
    write,
)

_COMPARE = """\
python3 - <<'EOF'
from decimal import Decimal
from spend.money import parse_amount
texts = [f"{n // 100}.{n % 100:02}" for n in range(10000)]
wrong = [t for t in texts if parse_amount(t) != int(Decimal(t) * 100)]
print(len(wrong), "wrong", wrong[:3])
EOF"""
_UNUSED_IMPORTS = """\
import ast, pathlib
for path in sorted(pathlib.Path("spend").glob("*.py")):
    tree = ast.parse(path.read_text())
    used = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name)}
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                if alias.name not in used:
                    print(path, "unused:", alias.name)
"""
_CLI_TEST = """\
import json
import subprocess
import sys
import tempfile
import unittest


class Cli(unittest.TestCase):
    def test_json(self):
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
            file.write("date,category,amount\\n2024-03-01,food,0.29\\n")
            file.flush()
            out = subprocess.check_output([sys.executable, "-m", "spend", "--json", file.name])
        self.assertEqual(json.loads(out), {"2024-03": 29})
"""
_BUMP = """\
python - <<'EOF'
from pathlib import Path
for name in ("pyproject.toml", "spend/__init__.py"):
    path = Path(name)
    path.write_text(path.read_text().replace("0.3.0", "0.4.0"))
EOF"""
_COMMIT = """\
git commit -m "$(cat <<'EOF'
Add --json, and release 0.4.0

Totals are in cents, so that no reader has to round.
EOF
)\""""

STEPS = [
    # Finding its way.
    bash("ls -la", "pyproject.toml"),
    bash("git status && git log --oneline | head -5", "working tree clean"),
    read("README.md", "Sums a CSV"),
    glob("**/*.py", "spend/report.py"),
    bash("cat pyproject.toml requirements.txt", "greeting==1.0"),
    bash("find . -name '*.py' -not -path './.git/*' | xargs wc -l | sort -n", "total"),
    bash("which python3 pytest; python3 --version", "Python 3"),
    bash("python3 -m pytest -q 2>&1 | tail -5", "No module named pytest"),
    bash("python3 -m unittest 2>&1 | tail -40", "FAILED (failures=2, errors=1)"),
    bash("pip list 2>/dev/null | head -20", "setuptools"),
    grep("import greeting", "spend/web.py"),
    # The missing package.
    bash("python3 -m venv .venv && ls .venv/bin", "activate"),
    bash("source .venv/bin/activate && which python", "/workspace/.venv/bin/python"),
    bash("pip install -r requirements.txt 2>&1 | tail -3", "Successfully installed greeting"),
    bash('python -c "import greeting; print(greeting.__file__)"', "site-packages/greeting.py"),
    bash("pip freeze", "greeting==1.0"),
    bash("python -m unittest", "FAILED (failures=2)", exit_code=1),
    bash("git switch -c fix-totals", "fix-totals", leaves={".git/HEAD": "fix-totals"}),
    # The first bug.
    read("spend/money.py", "def parse_amount"),
    read("tests/test_money.py", "test_cents_are_exact"),
    bash('python -c "print(19.99 * 100, int(19.99 * 100))"', "1998"),
    bash(_COMPARE, "wrong ['0.29'"),
    grep("parse_amount", "spend/report.py", glob="*.py"),
    bash("git blame -L1,3 spend/money.py", "int(float("),
    edit("spend/money.py", "def parse_amount", "from decimal import Decimal\n\n\ndef parse_amount"),
    edit("spend/money.py", "int(float(", "int(Decimal("),
    bash("python -m unittest tests.test_money -v", "OK"),
    bash(_COMPARE, "0 wrong []"),
    # The second.
    read("spend/report.py", "def by_month"),
    bash("head -3 data/*.csv", "2023-12-24"),
    bash("tail -qn +2 data/*.csv | cut -d, -f1 | cut -c1-7 | sort | uniq -c", "3 2024-02"),
    bash("sed -i 's/\\[5:7\\]/[:7]/' spend/report.py", leaves={"spend/report.py": '"][:7]]'}),
    bash("python -m unittest 2>&1 | tail -4", "OK"),
    bash('for f in data/*.csv; do echo "== $f"; python -m spend "$f"; done', "2024-01 1219.99"),
    bash("git diff", "+from decimal import Decimal"),
    bash("git stash && python -m unittest 2>&1 | tail -1; git stash pop", "FAILED (failures=2)"),
    bash("git add -A && git commit -m 'Count cents exactly, and keep years apart'", "2 files"),
    # Tidying.
    bash("grep -rnE 'TODO|FIXME' --include='*.py' spend tests", "check the date"),
    write("/tmp/unused_imports.py", _UNUSED_IMPORTS),
    bash("python /tmp/unused_imports.py", "spend/report.py unused: os"),
    edit("spend/report.py", "import csv\nimport os\n", "import csv\n"),
    bash("grep -rnw fmt spend tests --include='*.py'", "tests/test_money.py"),
    bash(
        "sed -i 's/\\bfmt\\b/format_cents/g' $(grep -rlw fmt spend tests --include='*.py')",
        leaves={"spend/money.py": "def format_cents", "spend/report.py": "{format_cents("},
    ),
    bash("python -m compileall -q spend tests && echo compiled", "compiled"),
    bash("git diff --stat", "3 files changed"),
    bash("git commit -am 'Name the formatter for what it takes'", "3 files changed"),
    # The feature.
    read("spend/__main__.py", "argparse"),
    write("tests/test_cli.py", _CLI_TEST),
    bash("python -m unittest tests.test_cli", "unrecognized arguments: --json", exit_code=1),
    edit("spend/__main__.py", "import argparse\n", "import argparse\nimport json\n"),
    edit(
        "spend/__main__.py",
        "args = parser",
        'parser.add_argument("--json", action="store_true")\nargs = parser',
    ),
    edit(
        "spend/__main__.py",
        "print(report.render(totals))",
        "print(json.dumps(totals) if args.json else report.render(totals))",
    ),
    bash("python -m spend --help", "--json"),
    bash("python -m spend --json data/2024.csv | jq '[.[]] | add'", "129039"),
    bash('python -m spend missing.csv; echo "exit: $?"', "exit: 1"),
    bash(
        "(echo date,category,amount; for i in $(seq 5000); do echo 2024-05-01,food,0.07; done)"
        " > /tmp/big.csv && time python -m spend /tmp/big.csv",
        "2024-05 350.00",
    ),
    bash("python -m cProfile -s cumtime -m spend /tmp/big.csv | head -15", "function calls"),
    # The web page.
    read("spend/web.py", "serve_forever"),
    start_job("python -m spend.web data/2024.csv 8000"),
    job_output("listening on 8000"),
    bash("curl -s http://127.0.0.1:8000/", "2024-02 70.40"),
    job_output('"GET / HTTP/1.1" 200'),
    kill_job(),
    # Finishing.
    bash(_BUMP, leaves={"pyproject.toml": "0.4.0", "spend/__init__.py": "0.4.0"}),
    bash(
        "cat >> README.md <<'EOF'\n\n`--json` prints the totals in cents.\nEOF",
        leaves={"README.md": "`--json` prints"},
    ),
    bash("python -W error -m unittest 2>&1 | tail -3", "Ran 6 tests"),
    bash("git status --short", "?? tests/test_cli.py"),
    bash("git add -A && git diff --cached --stat", "5 files changed"),
    bash(_COMMIT, "Add --json"),
    bash("python -m unittest", "OK"),
    bash("git log --oneline main..HEAD && git status -sb", "## fix-totals"),
]
