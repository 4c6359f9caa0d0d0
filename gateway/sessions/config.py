"""The `[workspaces.NAME]` sections of the config."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from gateway.core.config import ConfigPath, Section
from gateway.core.identity import DEFAULT_TENANT

DEFAULT_WORKSPACE = "default"


def _real_directory(path: Path) -> Path:
    if not path.is_dir():
        raise ValueError(f"{path} is not a directory")
    return path.resolve()


Directory = Annotated[ConfigPath, AfterValidator(_real_directory)]


class BoundWorkspace(Section):
    path: Directory
    tenants: tuple[str, ...] = (DEFAULT_TENANT,)
