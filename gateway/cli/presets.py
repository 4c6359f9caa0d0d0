"""The settings that `callgate init` offers."""

from collections.abc import Sequence
from enum import StrEnum

from gateway.core.values import JsonObject


class Preset(StrEnum):
    CAUTIOUS = "cautious"
    STANDARD = "standard"
    AUTONOMOUS = "autonomous"


SUMMARIES = {
    Preset.CAUTIOUS: "reads are allowed; edits and other commands need approval",
    Preset.STANDARD: "edits, tests and local git are allowed; other commands need approval",
    Preset.AUTONOMOUS: "all sandboxed work is allowed; push and publish need approval",
}

_LEAVES_THE_SANDBOX = (
    "git push",
    "git subtree push",
    "gh pr merge",
    "gh release",
    "npm publish",
    "pnpm publish",
    "yarn publish",
    "yarn npm publish",
    "cargo publish",
    "gem push",
    "poetry publish",
    "uv publish",
    "twine upload",
    "python -m twine upload",
    "python3 -m twine upload",
    "docker push",
    "docker image push",
)
_EVERYDAY = (
    "git add",
    "git commit",
    "git switch",
    "git checkout -b",
    "git mv",
    "pytest",
    "python -m pytest",
    "python3 -m pytest",
    "python -m unittest",
    "python3 -m unittest",
    ".venv/bin/pytest",
    "uv run pytest",
    "ruff",
    "mypy",
    "python -m mypy",
    "python3 -m mypy",
    "npm test",
    "npm run",
    "cargo build",
    "cargo check",
    "cargo clippy",
    "cargo test",
    "go build",
    "go test",
    "go vet",
    "make",
)


def preset_settings(preset: Preset, hosts: Sequence[str]) -> JsonObject:
    allowed = _EVERYDAY if preset is Preset.STANDARD else ()
    return {
        "permissions": {
            "defaultMode": "default" if preset is Preset.CAUTIOUS else "acceptEdits",
            "allow": [f"Bash({command}:*)" for command in allowed],
            "ask": [f"Bash({command}:*)" for command in _LEAVES_THE_SANDBOX],
            "deny": [],
        },
        "sandbox": {
            "autoAllowBashIfSandboxed": preset is Preset.AUTONOMOUS,
            "network": {"allowedDomains": list(hosts)},
        },
    }
