"""What every package's section of `callgate.toml` is built from."""

from contextvars import ContextVar
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

# Set by the loader, so that a relative path means the same wherever the gateway is started.
config_folder: ContextVar[Path] = ContextVar("config_folder", default=Path())


def _anchor(path: Path) -> Path:
    return (config_folder.get() / path.expanduser()).absolute()


ConfigPath = Annotated[Path, AfterValidator(_anchor)]


class Section(BaseModel):
    """A misspelt key stops the start instead of silently leaving a default in force."""

    model_config = ConfigDict(frozen=True, extra="forbid")
