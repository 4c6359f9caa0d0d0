"""The `[opa]` and `[hooks]` sections of the config."""

from typing import Literal

from pydantic import Field, HttpUrl, SecretStr

from gateway.core.config import Section
from gateway.core.values import JsonObject

# Built-ins that reach the network or read the server's environment. The two for JSON Schema
# fetch any remote `$ref`.
OutwardBuiltin = Literal[
    "http.send", "net.lookup_ip_addr", "opa.runtime", "json.match_schema", "json.verify_schema"
]


class OpaConfig(Section):
    url: HttpUrl | None = None
    token: SecretStr | None = None
    timeout_s: float = Field(5, gt=0)
    allow_builtins: tuple[OutwardBuiltin, ...] = ()


class HooksConfig(Section):
    on_error: Literal["deny", "ignore"] = "deny"
    trust_sandbox_allow: bool = False
    # Hooks, in the format of a settings file. Only these hooks' commands run on the host.
    PreToolUse: tuple[JsonObject, ...] = ()
    PermissionRequest: tuple[JsonObject, ...] = ()
    PostToolUse: tuple[JsonObject, ...] = ()
    PostToolUseFailure: tuple[JsonObject, ...] = ()
    Notification: tuple[JsonObject, ...] = ()
