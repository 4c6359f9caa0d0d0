"""One entry of `[mcp_servers]` or `[mcp_registry]`."""

import os
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveFloat, SecretStr, model_validator

from gateway.core.config import Section
from gateway.core.errors import ConfigError
from gateway.core.hosts import url_host_port
from gateway.core.identity import DEFAULT_TENANT
from gateway.core.values import JsonObject
from gateway.policy.rules.domains import domain_pattern
from gateway.sandboxes.egress.config import HeaderName

_FOR_HTTP = {"url", "headers", "headers_from_env", "token_from_env"}
_FOR_STDIO = {"command", "args", "env", "env_from_env", "hosts", "sandbox"}


def identity_of(server: str) -> str:
    """The server's principal and profile name. The colon keeps it apart from configured names."""
    return f"mcp:{server}"


def _url(url: SecretStr) -> SecretStr:
    try:
        url_host_port(url.get_secret_value())
    except ValueError:
        raise ValueError("expected an http or https URL with no user in it") from None
    return url


def _domain(text: str) -> str:
    domain_pattern(text)
    return text


# No `__` inside and no `_` at the end, so that mcp__server__tool can be split only one way.
ServerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9]+([_-][A-Za-z0-9]+)*$", max_length=32)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class ServerConfig(Section):
    description: str = Field("", max_length=500)
    deferred: bool = True
    tenants: tuple[str, ...] = (DEFAULT_TENANT,)
    timeout_s: PositiveFloat = 120
    # For starting the server and for each listing of its tools.
    connect_timeout_s: PositiveFloat = 30

    # Some services put a key in the URL.
    url: Annotated[SecretStr, AfterValidator(_url)] | None = None
    headers: dict[HeaderName, Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$")]] = {}
    headers_from_env: dict[HeaderName, Variable] = {}
    token_from_env: Variable | None = None

    command: str | None = Field(None, min_length=1)
    args: tuple[str, ...] = ()
    env: dict[Variable, str] = {}
    env_from_env: dict[Variable, Variable] = {}
    hosts: tuple[Annotated[str, AfterValidator(_domain)], ...] = ()
    # Overrides for keys of [sandbox], such as the image. The mounts of [sandbox] are not inherited.
    sandbox: JsonObject = {}

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("give either url or command")
        if stray := self.model_fields_set & (_FOR_STDIO if self.url else _FOR_HTTP):
            raise ValueError(f"{min(stray)} does not go with {'url' if self.url else 'command'}")
        return self

    def read_secrets(self, server: str) -> dict[str, str]:
        """The server's secrets, keyed by their variables' names in the gateway's environment."""
        names = (self.token_from_env, *self.headers_from_env.values(), *self.env_from_env.values())
        secrets = {name: os.environ.get(name, "").strip() for name in names if name}
        for name, secret in secrets.items():
            place = f"The MCP server {server}: the variable {name}"
            if not secret:
                raise ConfigError(f"{place} is not set, or is empty.")
            if self.url and not (secret.isascii() and secret.isprintable()):
                raise ConfigError(f"{place} holds a character that an HTTP header cannot carry.")
        return secrets
