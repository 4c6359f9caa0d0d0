"""The `[calls]` section of the config."""

from pydantic import Field

from gateway.core.config import Section

_DAY_S = 24 * 3600


class CallsConfig(Section):
    # How long an ended call, and so its key, is kept.
    retention_s: float = Field(30 * _DAY_S, gt=0, le=36500 * _DAY_S)
    # How long running calls may go on after SIGTERM.
    drain_s: float = Field(25, ge=0)
    # Calls that have not ended, so that a runaway agent cannot flood the approvers.
    max_open_per_session: int = Field(200, gt=0)
