"""The `[sandbox]` section of the config."""

from typing import Literal

from pydantic import PositiveFloat

from gateway.core.config import Section


class SandboxConfig(Section):
    backend: Literal["docker"] = "docker"
    image: str | None = None
    idle_timeout_s: PositiveFloat = 1800
