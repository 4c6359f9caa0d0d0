"""What each preset's summary promises."""

import pytest

from gateway.cli.presets import Preset, preset_settings


@pytest.fixture(scope="module")
def sessions(serve, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("presets")) as gateway:
        yield {each: gateway.session(settings=preset_settings(each, [])) for each in Preset}


@pytest.mark.parametrize(
    "command",
    ["git checkout -b x", "uv run pytest", ".venv/bin/pytest", "python -m unittest", "cargo check"],
)
def test_standard_runs_tests_and_local_git_unasked(sessions, command):
    assert sessions[Preset.STANDARD].check("Bash", command=command)["verdict"] == "allow"


@pytest.mark.parametrize("command", ["docker image push x", "git subtree push -P x origin main"])
def test_autonomous_asks_before_a_push(sessions, command):
    assert sessions[Preset.AUTONOMOUS].check("Bash", command=command)["verdict"] == "ask"
