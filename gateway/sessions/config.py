"""The config's sections on workspaces, sessions and quotas."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from gateway.core.config import ConfigPath, Section
from gateway.core.identity import DEFAULT_TENANT
from gateway.host.names import real_path

DEFAULT_WORKSPACE = "default"
_DAY_S = 24 * 3600


def _real_directory(path: Path) -> Path:
    if not path.is_dir():
        raise ValueError(f"{path} is not a directory")
    return real_path(path)


def _not_the_root(path: Path) -> Path:
    if path == path.parent:
        raise ValueError("the host's root directory cannot be a workspace; name a project's folder")
    return path


Directory = Annotated[ConfigPath, AfterValidator(_real_directory)]
WorkspaceFolder = Annotated[Directory, AfterValidator(_not_the_root)]


class BoundWorkspace(Section):
    path: WorkspaceFolder
    tenants: tuple[str, ...] = (DEFAULT_TENANT,)


class Quota(Section):
    """A limit that is unset does not apply."""

    max_sessions: NonNegativeInt | None = None
    # Counted by each replica for the sessions that it owns.
    calls_per_minute: PositiveInt | None = None


class SessionsConfig(Section):
    # A session with no call for this long is ended, so that a crashed agent does not hold quota.
    idle_timeout_s: float = Field(7 * _DAY_S, gt=0, le=36500 * _DAY_S)
