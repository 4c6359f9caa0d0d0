"""Every example in docs/sdk.md runs as written, against a gateway and a scripted model."""

import re
from pathlib import Path

import pytest

from tests.support.model import scripted_model, use

# The examples import four large libraries.
pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "sdk.md"
EXAMPLES = re.findall(r"(?ms)^```python\n(.*?)^```", PAGE.read_text())


def repeat_the_result(request):
    return str((request.get("messages") or request["input"])[-1])


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs(gateway, example, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("CALLGATE_STATE_DIR", str(gateway.state_dir))
    monkeypatch.setattr("builtins.input", lambda prompt: "y")
    monkeypatch.chdir(tmp_path)
    with scripted_model(use("Bash", command="echo hello from $PWD"), repeat_the_result) as model:
        for provider in ("ANTHROPIC", "OPENAI"):
            monkeypatch.setenv(f"{provider}_BASE_URL", model.url)
            monkeypatch.setenv(f"{provider}_API_KEY", "none")
        exec(example, {"__name__": "__main__"})
    assert "hello from /workspace" in capsys.readouterr().out
