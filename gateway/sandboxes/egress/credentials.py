"""Credentials that the gateway injects into requests, so that a sandbox never holds them."""

import base64
from collections.abc import Mapping
from contextlib import suppress

from gateway.core.errors import ConfigError
from gateway.core.hosts import split_host_port
from gateway.core.sessions import Session
from gateway.sandboxes.egress.config import CredentialConfig, EgressConfig
from gateway.sandboxes.egress.peer import Headers, without
from gateway.sandboxes.egress.scrubber import Scrubber

# Some servers let these headers override the method, path or host that the policy checked.
_OVERRIDES = (
    *(b"x-http-method-override", b"x-http-method", b"x-method-override"),
    *(b"x-original-url", b"x-rewrite-url"),
    *(b"forwarded", b"x-forwarded-host", b"x-host"),
)
# Shorter parts of a value are words such as "Bearer" or "oauth2", not secrets.
_MIN_PART_LENGTH = 6
_MIN_TOKEN_AS_USERNAME_LENGTH = 20


class Credential:
    def __init__(self, config: CredentialConfig, secret: str, *, pinned: bool) -> None:
        self._config = config
        self._pinned = pinned
        self._value = _header_value(config, secret)
        self.secrets = tuple(dict.fromkeys((secret, *_secret_parts(self._value))))
        self.scrubber = Scrubber(self.secrets)

    def serves(self, session: Session, *, tls: bool) -> bool:
        """Whether to inject it for this session. Plain HTTP qualifies only for a pinned host."""
        principals = self._config.principals
        return (
            (tls or self._pinned)
            and (principals is None or session.principal in principals)
            and session.tenant in self._config.tenants
        )

    def added_to(self, headers: Headers) -> Headers:
        name = self._config.header.encode()
        return [*without(headers, [name.lower()]), (name, self._value.encode())]


class Credentials:
    def __init__(self, config: EgressConfig, environment: Mapping[str, str]) -> None:
        self._by_host_port: dict[tuple[str, int | None], Credential] = {}
        for key, entry in config.credentials.items():
            host, port = split_host_port(key)
            secret = _read_secret(key, entry, environment)
            self._by_host_port[host, port] = Credential(entry, secret, pinned=host in config.hosts)
        self.hosts = sorted({host for host, _ in self._by_host_port})
        self.secrets = tuple(text for each in self._by_host_port.values() for text in each.secrets)

    def find(self, host: str, port: int) -> Credential | None:
        return self._by_host_port.get((host, port)) or self._by_host_port.get((host, None))


def inspectable(headers: Headers) -> Headers:
    """Drops headers that could override what was checked, and asks for an uncompressed reply."""
    dropped = {*_OVERRIDES, b"accept-encoding"}
    # CGI-style servers read `_` in a header's name as `-`.
    kept = [pair for pair in headers if pair[0].lower().replace(b"_", b"-") not in dropped]
    return [*kept, (b"Accept-Encoding", b"identity")]


def _read_secret(key: str, config: CredentialConfig, environment: Mapping[str, str]) -> str:
    place = f'egress.credentials."{key}": the variable {config.from_env}'
    # A secret that was read from a file usually ends with a newline.
    if not (secret := environment.get(config.from_env, "").strip()):
        raise ConfigError(f"{place} is not set, or is empty.")
    if not secret.isprintable():
        raise ConfigError(f"{place} holds a line break or another control character.")
    return secret


def _header_value(config: CredentialConfig, secret: str) -> str:
    if config.username is not None:
        return "Basic " + base64.b64encode(f"{config.username}:{secret}".encode()).decode()
    return f"{config.scheme} {secret}" if config.scheme else secret


def _secret_parts(value: str) -> list[str]:
    """The parts that a server could echo separately: a scheme's token, and a Basic password."""
    scheme, _, token = value.rpartition(" ")
    parts = [token]
    if scheme.strip().lower() == "basic":
        with suppress(ValueError):
            username, _, password = base64.b64decode(token).decode().partition(":")
            parts.append(password)
            if len(username) >= _MIN_TOKEN_AS_USERNAME_LENGTH and password in ("", "x-oauth-basic"):
                parts[-1] = username
    return [part for part in parts if len(part) >= _MIN_PART_LENGTH]
