"""The `[undo]` section of the config."""

from pydantic import PositiveFloat, PositiveInt

from gateway.core.config import Section


class UndoConfig(Section):
    retention_s: PositiveFloat = 7 * 24 * 3600
    max_mb: PositiveInt = 10_240

    @property
    def max_bytes(self) -> int:
        return self.max_mb << 20
