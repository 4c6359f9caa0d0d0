"""Finds the container engine in the order that the Docker CLI does. It connects to nothing."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gateway.core.errors import ConfigError

USUAL_SOCKET = Path("/var/run/docker.sock")
_ROOTFUL_PODMAN = Path("/run/podman/podman.sock")
_CERTIFICATES = ("ca.pem", "cert.pem", "key.pem")
_USUAL_PORT = 2375
_LOCAL_TLS = "tcp://localhost:2376"
_FORMS = "unix:///PATH, tcp://HOST:PORT or ssh://USER@HOST"
# They hold paths, which a process that starts in another folder must get whole.
PATH_VARIABLES = ("DOCKER_CONFIG", "DOCKER_CERT_PATH")


@dataclass(frozen=True, slots=True)
class Tls:
    verify: bool
    # None for the system's authorities.
    ca: Path | None
    certificate: Path | None
    key: Path | None


@dataclass(frozen=True, slots=True)
class Endpoint:
    # A Unix socket's path is absolute, and a TCP address has a port.
    url: str
    # What named it, for messages. None if it was found at a usual place.
    chosen_by: str | None = None
    tls: Tls | None = None

    @property
    def socket(self) -> Path | None:
        return Path(self.url.removeprefix("unix://")) if self.url.startswith("unix://") else None

    def __str__(self) -> str:
        return f"{self.url} (from {self.chosen_by})" if self.chosen_by else self.url


def find_endpoint(configured: str | None, env: Mapping[str, str] = os.environ) -> Endpoint:
    """`configured` is `sandbox.docker_host`. A choice that is broken raises ConfigError."""
    for host, source in (
        (configured, "sandbox.docker_host"),
        (env.get("DOCKER_HOST"), "DOCKER_HOST"),
    ):
        if host and host.strip():
            return _endpoint(host.strip(), source, _tls_of_variables(env))
    folder = _config_folder(env)
    context = env.get("DOCKER_CONTEXT") or _current_context(folder / "config.json")
    if context != "default":
        return _of_context(context, folder)
    if tls := _tls_of_variables(env):
        return _endpoint(_LOCAL_TLS, "DOCKER_TLS_VERIFY" if tls.verify else "DOCKER_TLS", tls)
    found = (socket for socket in _usual_sockets(env) if os.path.exists(socket))
    return Endpoint(f"unix://{next(found, USUAL_SOCKET)}")


def controlling_paths(endpoint: Endpoint, env: Mapping[str, str] = os.environ) -> list[Path]:
    """The files that give control of this engine or another, or that choose which one is used."""
    folder, certificates = _config_folder(env), _certificate_folder(env)
    paths = [*_usual_sockets(env), endpoint.socket, folder / "config.json", folder / "contexts"]
    paths += [certificates / name for name in _CERTIFICATES]
    paths += map(Path, ("/run/containerd", "/run/docker"))
    return [path for path in dict.fromkeys(paths) if path]


def _usual_sockets(env: Mapping[str, str]) -> tuple[Path, ...]:
    own = Path(env.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}")
    return USUAL_SOCKET, own / "docker.sock", own / "podman/podman.sock", _ROOTFUL_PODMAN


def _config_folder(env: Mapping[str, str]) -> Path:
    home = env.get("HOME") or os.path.expanduser("~")
    return Path(env.get("DOCKER_CONFIG") or f"{home}/.docker").absolute()


def _certificate_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("DOCKER_CERT_PATH") or _config_folder(env)).absolute()


def _tls_of_variables(env: Mapping[str, str]) -> Tls | None:
    # Any value counts, even 0, as it does for the CLI.
    verify = bool(env.get("DOCKER_TLS_VERIFY"))
    if not (verify or env.get("DOCKER_TLS")):
        return None
    folder = _certificate_folder(env)
    return replace(_tls_in(folder, verify=verify), ca=folder / "ca.pem")


def _tls_in(folder: Path, *, verify: bool) -> Tls:
    files = (folder / name for name in _CERTIFICATES)
    return Tls(verify, *(file if os.path.lexists(file) else None for file in files))


def _current_context(file: Path) -> str:
    name = _read_object(file).get("currentContext") if os.path.lexists(file) else None
    if not isinstance(name, str | None):
        raise ConfigError(f"currentContext in {file} is not a name: run `docker context use`.")
    return name or "default"


def _of_context(name: str, folder: Path) -> Endpoint:
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    file, source = folder / "contexts/meta" / digest / "meta.json", f"the Docker context {name!r}"
    if not os.path.lexists(file):
        raise ConfigError(
            f"There is no Docker context {name!r} in {folder}: "
            "choose one with `docker context use` or DOCKER_CONTEXT."
        )
    match _read_object(file):
        case {"Endpoints": {"docker": {"Host": str(host), **rest}}} if host.strip():
            verify = rest.get("SkipTLSVerify") is not True
            tls = _tls_in(folder / "contexts/tls" / digest / "docker", verify=verify)
            uses_tls = tls.ca or tls.certificate or tls.key or not verify
            return _endpoint(host.strip(), source, tls if uses_tls else None)
    raise ConfigError(f"{file}, {source}, names no engine: run `docker context update`.")


def _read_object(file: Path) -> dict[str, Any]:
    try:
        content = file.read_bytes()
        found = json.loads(content) if content.strip() else {}
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    except (ValueError, RecursionError) as error:
        problem = f"is not valid JSON ({error})"
    else:
        if isinstance(found, dict):
            return found
        problem = "is not a JSON object"
    raise ConfigError(f"{file} {problem}, so the engine that it chooses is unknown. Correct it.")


def _endpoint(host: str, source: str, tls: Tls | None) -> Endpoint:
    scheme, _, rest = (host if "://" in host else f"tcp://{host}").partition("://")
    if scheme == "unix":
        return Endpoint(f"unix://{Path(rest or USUAL_SOCKET).absolute()}", source)
    try:
        url = urlsplit(f"{scheme}://{rest}")
        port, plain = url.port, not (url.password or url.query or url.fragment)
    except ValueError:
        plain = False
    if plain and scheme == "ssh" and url.hostname:
        return Endpoint(host, source)
    if plain and scheme == "tcp" and not url.username and not url.path.strip("/"):
        name = url.hostname or "localhost"
        name = f"[{name}]" if ":" in name else name
        return Endpoint(f"tcp://{name}:{port or _USUAL_PORT}", source, tls)
    # The address is left out, since it may hold a password.
    raise ConfigError(f"The engine's address in {source} must have the form {_FORMS}.")
