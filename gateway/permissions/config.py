"""The `[opa]` and `[hooks]` sections of the config."""

from typing import Literal

from gateway.core.config import Section


class OpaConfig(Section):
    url: str | None = None


class HooksConfig(Section):
    on_error: Literal["deny", "ignore"] = "deny"
    trust_sandbox_allow: bool = False
