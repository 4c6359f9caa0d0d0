"""`callgate trust`, and the configs of workspaces that a start leaves unused."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from gateway.core.errors import ConfigError
from gateway.core.operator_files import WORKSPACE_POLICIES, WORKSPACE_SETTINGS
from gateway.core.text import visible
from gateway.core.values import JsonObject
from gateway.server.config import CONFIG_NAME, Config, parse_config_file, read_config_file
from gateway.store.trust import TrustStore

# A workspace's restrictions in these hold with no config.
_FOUND = (
    WORKSPACE_SETTINGS,
    WORKSPACE_POLICIES,
    ".claude/settings.json",
    ".claude/settings.local.json",
)


def trust(
    file: Annotated[Path, typer.Argument(help="The config, or its folder.")] = Path(CONFIG_NAME),
) -> None:
    """Let Callgate use a config that lies in a workspace, until its content changes.

    Read it first, with the settings and policies that it names: it can run programs on this
    machine, and mount any folder.
    """
    path = (file / CONFIG_NAME if file.is_dir() else file).absolute()
    content = read_config_file(path)
    parse_config_file(path, content)
    TrustStore.of_user().trust(path, content)
    print(f"Trusted {visible(str(path))} as it is now.")


def unused_configs(config: Config, *, named: bool) -> Iterator[str]:
    """Yields warnings. Raises ConfigError for a lost restriction, unless `--config` chose so."""
    for workspace in config.bound_workspaces().values():
        file = workspace.path / CONFIG_NAME
        if not file.is_file() or file.resolve() == config.file.resolve():
            continue
        try:
            lost = list(_lost(parse_config_file(file, read_config_file(file)), file.parent, config))
        except (ConfigError, ValueError, RuntimeError):
            lost = ["whatever it holds, since it cannot be read"]
        if not lost:
            continue
        problem = visible(f"{file} is not in use, so these would not hold: {', '.join(lost)}.")
        if not named:
            raise ConfigError(
                f"{problem} Read it, and if it is yours, run `callgate trust` and `callgate serve` "
                "in that folder. Otherwise remove it, or name your own with --config."
            )
        yield problem


def _lost(document: JsonObject, folder: Path, config: Config) -> Iterator[str]:
    hooks, settings = document.get("hooks"), document.get("settings")
    for event in ("PreToolUse", "PermissionRequest") if isinstance(hooks, dict) else ():
        if document["hooks"].get(event) not in (None, [], list(getattr(config.hooks, event))):
            yield f"hooks.{event}"
    in_force = [*config.settings, *filter(None, [config.policies])]
    held = {path.resolve() for path in (*in_force, *(folder / name for name in _FOUND))}
    for name in (*(settings if isinstance(settings, list) else ()), document.get("policies")):
        if isinstance(name, str) and (folder / Path(name).expanduser()).resolve() not in held:
            yield name
