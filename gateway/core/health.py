"""What `callgate doctor` and `/readyz` are told about each part."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from gateway.core.values import Frozen


class Finding(Frozen):
    """A `failure` stops calls from running. `message` is one line that says how to fix it."""

    part: str
    level: Literal["ok", "warning", "failure"]
    message: str
    pending: bool = Field(
        False,
        exclude_if=lambda value: not value,
        description="Work is under way, and `message` says how far it has come.",
    )
    ignored_limits: Sequence[str] = Field(
        (),
        exclude_if=lambda value: not value,
        description="The keys of `[sandbox]` that the engine does not enforce.",
    )
