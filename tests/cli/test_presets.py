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


@pytest.mark.parametrize(
    "command",
    [
        "pip install -r requirements.txt",
        "pip3 install --user rich 2>&1 | tail -3",
        "python3 -m pip install -e '.[dev]'",
        ".venv/bin/pip install -q rich",
        "./venv/bin/python -m pip install --upgrade pip",
        "python3 -m venv .venv && source .venv/bin/activate && pip install rich",
        "cd /workspace && . venv/bin/activate && python -m pip install rich",
        "uv venv && uv pip install rich",
        "uv lock && uv sync --frozen",
        "poetry add --group dev pytest",
        "npm ci",
        "cd web && npm i -D vitest",
        "pnpm install --frozen-lockfile",
        "yarn",
        "yarn add left-pad",
        "cargo add serde && cargo fetch",
        "go get ./... && go mod tidy",
    ],
)
def test_only_standard_has_rules_for_installing_packages(sessions, command):
    assert sessions[Preset.STANDARD].check("Bash", command=command)["verdict"] == "allow"
    assert sessions[Preset.CAUTIOUS].check("Bash", command=command)["verdict"] == "ask"


@pytest.mark.parametrize(
    "command",
    [
        "npm init",
        "npm unpublish x",
        "yarn login",
        "cargo yank x",
        "pip config set global.index-url x",
        "source setup.sh",
        "curl -T notes x/bin/pip install",
        "pip install rich && curl pkgs.test",
    ],
)
def test_the_rules_for_installs_allow_nothing_else(sessions, command):
    assert sessions[Preset.STANDARD].check("Bash", command=command)["verdict"] == "ask"


@pytest.mark.docker
@pytest.mark.parametrize("tool", ["npm", "pnpm", "yarn", "yarn npm", "cargo", "poetry", "uv"])
def test_standard_neither_allows_nor_tries_a_publish(sessions, tool):
    decision = sessions[Preset.STANDARD].check("Bash", command=f"{tool} publish")
    assert (decision["verdict"], decision["trial"]) == ("ask", False)


@pytest.mark.docker
@pytest.mark.parametrize(("preset", "tried"), [(Preset.CAUTIOUS, False), (Preset.STANDARD, True)])
def test_cautious_turns_trials_off(sessions, preset, tried):
    decision = sessions[preset].check("Bash", command="python3 fix.py")
    assert (decision["verdict"], decision["trial"]) == ("ask", tried)
