"""The `[approvals]` section of the config."""

from pydantic import Field

from gateway.core.config import Section

_YEAR_S = 365 * 24 * 3600


class ApprovalsConfig(Section):
    timeout_s: float = Field(3600, gt=0, le=_YEAR_S)
