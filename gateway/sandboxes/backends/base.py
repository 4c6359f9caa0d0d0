"""The interface that a backend implements to run sandboxes' containers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from gateway.core.health import Finding
from gateway.core.sessions import SANDBOX_HOME
from gateway.sandboxes.channel import Reattach, Transport
from gateway.sandboxes.config import SandboxConfig

SESSION_LABEL = "callgate.session"
GATEWAY_LABEL = "callgate.gateway"
BOUNDARY_LABEL = "callgate.boundary"
# Marks a sandbox whose session is not in the database, such as one in the warm pool. The value is
# the id of the replica that keeps it.
SPARE_LABEL = "callgate.spare-of"


@dataclass(frozen=True, slots=True)
class Mount:
    # A path on this machine for Docker; for Kubernetes, a claim's name and a path within it.
    source: str
    target: str
    read_only: bool


@dataclass(frozen=True, slots=True)
class VolumeMount(Mount):
    """Its source is the name of one of Docker's volumes."""

    # A file or a folder in the volume.
    subpath: str = ""


@dataclass(frozen=True, slots=True)
class User:
    uid: int
    gid: int

    @property
    def name(self) -> str:
        return "agent" if self.uid else "root"

    def account_files(self) -> dict[str, str]:
        """The contents of /etc/passwd and /etc/group, so that programs find this user's name."""
        accounts = ["root:x:0:0::/root:/bin/bash"] if self.uid else []
        accounts.append(f"{self.name}:x:{self.uid}:{self.gid}::{SANDBOX_HOME}:/bin/bash")
        accounts.append("nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin")
        groups = ["root:x:0:", *([f"agent:x:{self.gid}:"] if self.gid else []), "nogroup:x:65534:"]
        return {"passwd": "\n".join(accounts) + "\n", "group": "\n".join(groups) + "\n"}


@dataclass(frozen=True, slots=True)
class ContainerSpec:
    name: str
    labels: Mapping[str, str]
    user: User
    mounts: Sequence[Mount]
    config: SandboxConfig
    # For the runner, in an image that has none.
    python: str | None = None


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    labels: Mapping[str, str]
    running: bool
    # Not running yet, but recent enough that somebody may be waiting for it.
    starting: bool = False


class Ownership(Protocol):
    """What a backend needs to know and report about this replica's leases on sessions."""

    def epoch(self, session_id: str) -> int:
        """The fencing token to present when attaching to the session's container."""

    def lose(self, session_id: str) -> None:
        """Reports that a replica with a higher epoch has attached to the session's container."""


class Attachment(Transport, Protocol):
    @property
    def stderr(self) -> str:
        """The end of the container's error output, which explains a failed start."""


class Backend(Protocol):
    """Sees one gateway's containers and no others. Every method may raise Unavailable."""

    async def prepare(self, config: SandboxConfig) -> None:
        """Waits until sandboxes can start, for example until the image is built."""

    async def create(self, spec: ContainerSpec) -> Attachment:
        """Starts the runner. After a failure the caller still removes `spec.name`."""

    async def attach(self, name: str) -> Attachment: ...

    def reattaching(self, name: str) -> Reattach | None:
        """What the channel calls when its stream drops. None if the attachment mends itself."""

    async def remove(self, name: str) -> None:
        """Succeeds if it is already gone."""

    async def list(self, session_id: str | None = None) -> Sequence[Container]:
        """Lists all containers, or those of one session, with the newest first."""

    async def findings(self) -> Sequence[Finding]: ...
