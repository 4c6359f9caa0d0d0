"""The `[audit]` section."""

from typing import Annotated

from pydantic import Field, SecretStr

from gateway.core.config import Section

_Key = Annotated[SecretStr, Field(min_length=1)]
_YEAR_S = 365 * 24 * 3600


class AuditConfig(Section):
    key: _Key | None = Field(None, description="Signs the audit log. Generated when unset.")
    previous_keys: tuple[_Key, ...] = Field((), description="Keys that signed older events.")
    retention_s: float = Field(_YEAR_S, gt=0, le=100 * _YEAR_S, description="How long events stay.")
