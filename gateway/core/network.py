"""Connections out of a sandbox."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from gateway.core.decisions import Decision
from gateway.core.sessions import Session


@dataclass(frozen=True, slots=True)
class Destination:
    """`host` has been through `gateway.core.hosts.normalise_host`."""

    host: str
    port: int
    # Known only where the gateway can see the request.
    method: str | None = None
    path: str | None = None
    query: str | None = None


class ByteStream(Protocol):
    """One TCP connection to the runner's proxy port, with flow control in both directions."""

    async def receive(self) -> bytes:
        """The next bytes; empty once the sandbox's side has finished sending or is gone."""

    async def send(self, data: bytes) -> None:
        """Waits while the sandbox is not reading. Raises ConnectionError once it is gone."""

    async def send_eof(self) -> None:
        """Half-closes: nothing more will be sent."""

    def close(self) -> None:
        """Ends both directions, after what was sent has been delivered. May be called twice."""


class ConnectionHandler(Protocol):
    async def serve(self, session_id: str, stream: ByteStream, of_trial: bool = False) -> None:
        """Speaks HTTP proxy on the stream until it ends. The caller closes the stream.

        A trial's connection is judged like any other, and never let through.
        """

    def sandbox_files(self) -> Mapping[str, bytes]:
        """Public files, by name, that every sandbox gets read-only in `SANDBOX_FILES_DIR`."""

    def sandbox_env(self) -> Mapping[str, str]:
        """Variables that point programs at the proxy and at those files."""


class NetworkAuthorizer(Protocol):
    async def judge_connection(self, session: Session, destination: Destination) -> Decision:
        """Judges it as the tool `Network`. Only `allow` passes. May raise Unavailable."""

    async def judge_fetch(self, session: Session, url: str) -> Decision:
        """Judges a WebFetch of `url` with no hooks: for redirects. May raise Unavailable."""


# The runner listens here, on the sandbox's loopback.
PROXY_PORT = 3128
SANDBOX_FILES_DIR = "/run/callgate"
