"""Connections to an engine, over a Unix socket, TCP, TLS or ssh, for the API and for streams."""

import asyncio
import shlex
import socket
import ssl
import subprocess
import tempfile
import threading
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import docker
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import DockerException
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from gateway.core.errors import ConfigError, Unavailable
from gateway.core.text import shorten, visible
from gateway.host.docker_endpoint import Endpoint, Tls

_CONNECT_TIMEOUT_S = 15
_BUFFER = 1 << 20
# A gateway has no terminal to ask for a password on. Keepalives find a link that died in silence.
_SSH_OPTIONS = ("BatchMode=yes", f"ConnectTimeout={_CONNECT_TIMEOUT_S}", "ServerAliveInterval=10")


class Dialer:
    def __init__(self, endpoint: Endpoint) -> None:
        """It blocks, to read the certificates."""
        self.endpoint = endpoint
        self._url = urlsplit(endpoint.url)
        self._tls = _tls_context(endpoint, endpoint.tls) if endpoint.tls else None
        self._api_version: str | None = None
        # What the last ssh to end said, if it failed.
        self._ssh_complaint = ""

    def client(self, timeout_s: int = 60, connections: int = 1) -> docker.APIClient:
        """It blocks, and raises what docker-py does."""
        if self._api_version is None:
            with self._client(MINIMUM_DOCKER_API_VERSION, _CONNECT_TIMEOUT_S * 2, 1) as asking:
                self._api_version = asking.version(api_version=False)["ApiVersion"]
        return self._client(self._api_version, timeout_s, connections)

    def _client(self, version: str, timeout_s: int, connections: int) -> docker.APIClient:
        # docker-py's own transports differ from the CLI's, and open a connection for each URL.
        address = f"unix://{self.endpoint.socket or '/unused'}"
        try:
            api = docker.APIClient(address, version, timeout_s)
        except (DockerException, ValueError, TypeError, AttributeError) as error:
            raise ConfigError(
                "Docker's config.json has logins or proxies that cannot be read. Correct it."
            ) from error
        api.mount("http+docker://", _Adapter(self, connections))
        return api

    async def open_stream(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        plain = await asyncio.to_thread(self._dial)
        name = self._url.hostname if self._tls else None
        return await asyncio.open_connection(
            sock=plain, ssl=self._tls, server_hostname=name, limit=_BUFFER
        )

    def open_socket(self) -> socket.socket:
        plain = self._dial()
        if self._tls is None:
            return plain
        with plain:  # Wrapping it takes its descriptor.
            return self._tls.wrap_socket(plain, server_hostname=self._url.hostname)

    def _dial(self) -> socket.socket:
        if self._url.scheme == "ssh":
            return self._dial_ssh()
        if self._url.scheme == "tcp":
            address = (self._url.hostname, self._url.port or 0)
            connected = socket.create_connection(address, _CONNECT_TIMEOUT_S)
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connected
        local = socket.socket(socket.AF_UNIX)
        try:
            local.connect(str(self.endpoint.socket))
        except OSError:
            local.close()
            raise
        return local

    def _dial_ssh(self) -> socket.socket:
        """The process ends when the socket is closed."""
        ours, theirs = socket.socketpair()
        said = tempfile.TemporaryFile()  # noqa: SIM115  # `_reap` closes it.
        try:
            command, fd = self._ssh_command(), theirs.fileno()
            # In its own group, a Ctrl-C does not cut the link before the sandboxes are removed.
            process = subprocess.Popen(command, stdin=fd, stdout=fd, stderr=said, process_group=0)
        except OSError as error:
            self._ssh_complaint = f"ssh cannot be run: {error.strerror}"
            for each in (ours, theirs, said):
                each.close()
            raise
        threading.Thread(target=self._reap, args=(process, theirs, said), daemon=True).start()
        return ours

    def _ssh_command(self) -> list[str]:
        url = self._url
        command = ["ssh", "-T", *(f"-o{option}" for option in _SSH_OPTIONS)]
        command += ["-l", unquote(url.username)] if url.username else []
        command += ["-p", str(url.port)] if url.port else []
        # Not `hostname`, which is in lower case: ssh matches its config's aliases exactly.
        host = url.netloc.rpartition("@")[2].removesuffix(f":{url.port}").strip("[]")
        there = [f"--host=unix://{unquote(url.path)}"] if url.path.strip("/") else []
        return [*command, "--", host, shlex.join(["docker", *there, "system", "dial-stdio"])]

    def _reap(self, ssh: subprocess.Popen[bytes], theirs: socket.socket, said: IO[bytes]) -> None:
        # The reader sees the end only after this, so the complaint is there to explain it.
        with theirs, said:
            failed = ssh.wait()
            said.seek(0)
            text = " ".join(said.read(4096).decode(errors="replace").split())
            self._ssh_complaint = text if failed else ""

    def unreachable(self, error: BaseException) -> Unavailable:
        where = self.endpoint
        if self._url.scheme == "ssh":
            said = shorten(visible(self._ssh_complaint), 300).rstrip(".")
            return Unavailable(
                f"No Docker engine answers at {where}: {said or 'the connection ended'}. "
                "ssh must log in without a prompt, and `docker` must work there."
            )
        if refusal := _cause(error, ssl.SSLError):
            reason = getattr(refusal, "verify_message", None) or getattr(refusal, "reason", refusal)
            return Unavailable(
                f"TLS to Docker at {where} failed: {reason}. Check the certificates."
            )
        if _cause(error, PermissionError):
            return Unavailable(
                f"This user may not use Docker at {where}: "
                "run `sudo usermod -aG docker $USER` and log in again."
            )
        if where.chosen_by:
            tls = "" if where.socket else " check its TLS settings,"
            return Unavailable(
                f"No Docker engine answers at {where}: start it,{tls} or choose another."
            )
        return Unavailable(
            f"No Docker engine answers at {where}: install Docker and start it (`sudo systemctl "
            "start docker`), or start Podman's socket (`systemctl --user start podman.socket`)."
        )


class _Adapter(HTTPAdapter):
    """Sends every request down one pool of the dialer's connections, and never to a proxy."""

    def __init__(self, dialer: Dialer, connections: int) -> None:
        super().__init__()

        class Connection(HTTPConnection):
            def connect(self) -> None:
                self.sock = dialer.open_socket()

        self._pool = HTTPConnectionPool("docker", maxsize=connections)
        self._pool.ConnectionCls = Connection

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> HTTPConnectionPool:
        return self._pool

    def request_url(self, request: Any, proxies: Any) -> str:
        return str(request.path_url)

    def close(self) -> None:
        super().close()
        self._pool.close()


def _tls_context(endpoint: Endpoint, tls: Tls) -> ssl.SSLContext:
    context, files = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), str(tls.ca)
    try:
        if not tls.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif tls.ca:
            context.load_verify_locations(tls.ca)
        else:
            context.load_default_certs()
        if either := tls.certificate or tls.key:
            files = f"cert.pem and key.pem in {either.parent}"
            # Without a password, OpenSSL would ask the terminal for an encrypted key's.
            context.load_cert_chain(either.with_name("cert.pem"), either.with_name("key.pem"), "")
    except OSError as error:
        reason = "not valid, unencrypted PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(f"TLS to Docker at {endpoint} cannot use {files}: {reason}.") from error
    return context


def _cause(error: BaseException | None, kind: type[OSError]) -> BaseException | None:
    """docker-py, requests and urllib3 each wrap the socket's error in one of their own."""
    while error and not isinstance(error, kind):
        wrapped = next((each for each in error.args if isinstance(each, BaseException)), None)
        error = error.__cause__ or error.__context__ or wrapped
    return error
