"""What `callgate doctor` and `/readyz` are told about each part."""

from typing import Literal

from gateway.core.values import Frozen


class Finding(Frozen):
    """A `failure` stops calls from running. `message` is one line that says how to fix it."""

    part: str
    level: Literal["ok", "warning", "failure"]
    message: str
