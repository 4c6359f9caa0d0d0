"""The package registries that the user's own pip and npm are set to use."""

import configparser
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from gateway.core.errors import ConfigError
from gateway.core.hosts import join_host_port, split_host_port

_PIP_KEYS = ("index-url", "extra-index-url")


def configured_hosts(environment: Mapping[str, str], home: Path) -> list[str]:
    """A project's own `.npmrc` is ignored, or its author could add a host to the allowlist."""
    hosts = []
    for url in (*_pip_urls(environment, home), *_npm_urls(environment, home)):
        if url.startswith(("http://", "https://")):
            with suppress(ValueError):  # Such as a host that is an unexpanded variable.
                hosts.append(host_of(url))
    return list(dict.fromkeys(hosts))


def host_of(text: str) -> str:
    """A host or URL as `host` or `host:port`, without any password. Raises ValueError."""
    authority = urlsplit(text if "://" in text else f"//{text}").netloc.rpartition("@")[2]
    wildcard = "*." if authority.startswith("*.") else ""
    return wildcard + join_host_port(*split_host_port(authority.removeprefix(wildcard)))


def _pip_urls(environment: Mapping[str, str], home: Path) -> Iterator[str]:
    config_home = Path(environment.get("XDG_CONFIG_HOME") or home / ".config")
    files = [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        home / ".pip/pip.conf",
        home / "Library/Application Support/pip/pip.conf",
        config_home / "pip/pip.conf",
    ]
    if named := environment.get("PIP_CONFIG_FILE"):
        files = [] if named == "/dev/null" else [*files[:2], Path(named)]
    values: dict[str, str] = {}
    for file in files:
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(_read(file))
        except configparser.Error:
            # The parser's own message quotes the line, which may hold a password.
            raise ConfigError(f"{file}: not a valid pip configuration") from None
        for section in filter(parser.has_section, ("global", "install")):
            values |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    for key in _PIP_KEYS:
        variable = "PIP_" + key.upper().replace("-", "_")
        yield from (environment.get(variable) or values.get(key, "")).split()


def _npm_urls(environment: Mapping[str, str], home: Path) -> Iterator[str]:
    variables = {name.lower(): value for name, value in environment.items()}
    text = _read(Path(variables.get("npm_config_userconfig") or home / ".npmrc"))
    lines = re.findall(r"""^\s*((?:@[^:\s]+:)?registry)\s*=\s*["']?([^\s"';]+)""", text, re.M)
    values = dict(lines)
    if registry := variables.get("npm_config_registry"):
        values["registry"] = registry
    for url in values.values():
        yield re.sub(r"\$\{(\w+)\}", lambda found: environment.get(found[1], found[0]), url)


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""
