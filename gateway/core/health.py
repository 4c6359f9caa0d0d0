"""What `callgate doctor` and `/readyz` are told about each part."""

from typing import Literal

from gateway.core.values import Frozen


class Finding(Frozen):
    """A `failure` stops calls from running. `message` is one line that includes the cure."""

    part: str
    level: Literal["ok", "warning", "failure"]
    message: str
