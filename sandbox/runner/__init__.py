"""PID 1 of a sandbox: runs commands and file tools for the gateway.

It must run on any image's Python from 3.9 on, with the standard library alone, and start quickly.
That is why `typing`, `dataclasses`, `asyncio` and `subprocess` are not imported at the start.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]
else:
    Json = dict

WORKSPACE = "/workspace"
SCRATCH = "/tmp"


class RequestRefused(Exception):
    """The runner did nothing with the request. The message is for the gateway."""


class ToolError(Exception):
    """A tool could not do what was asked. The message tells the model what to do about it."""
