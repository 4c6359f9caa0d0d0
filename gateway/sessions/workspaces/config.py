"""The `[kept_workspaces]` and `[transfers]` sections of the config."""

from pydantic import Field, PositiveInt

from gateway.core.config import Section

_DAY_S = 24 * 3600
_CENTURY_S = 36_500 * _DAY_S


class KeptWorkspacesConfig(Section):
    # Both count from the end of the workspace's last session. A fresh workspace is one that was
    # made for a session that named none.
    fresh_retention_s: float = Field(default=7 * _DAY_S, gt=0, le=_CENTURY_S)
    # Unset means for ever.
    named_retention_s: float | None = Field(default=None, gt=0, le=_CENTURY_S)

    def retention_s(self, *, fresh: bool) -> float | None:
        return self.fresh_retention_s if fresh else self.named_retention_s

    @property
    def shortest_s(self) -> float:
        return min(self.fresh_retention_s, self.named_retention_s or _CENTURY_S)


class TransfersConfig(Section):
    max_mb: PositiveInt = 1024
    max_entries: PositiveInt = 100_000
    # With False, only an admin may upload.
    agent_uploads: bool = True

    @property
    def max_bytes(self) -> int:
        return self.max_mb * 2**20
