"""Opens the backend that `sandbox.backend` names."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from gateway.core.errors import ConfigError
from gateway.core.operator_files import OperatorFiles
from gateway.sandboxes.backends.base import Backend, Ownership
from gateway.sandboxes.backends.docker.backend import open_docker
from gateway.sandboxes.backends.volumes import Volumes
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.mounts.host_volumes import open_host_volumes

Opened = tuple[Backend, Volumes]
# Takes the sandbox configs (the default one, then each profile's) and the gateway's id.
OpenBackend = Callable[
    [Sequence[SandboxConfig], OperatorFiles, str, Ownership], AbstractAsyncContextManager[Opened]
]


def open_configured_backend(
    configs: Sequence[SandboxConfig], files: OperatorFiles, gateway_id: str, ownership: Ownership
) -> AbstractAsyncContextManager[Opened]:
    return _BACKENDS[configs[0].backend](configs, files, gateway_id, ownership)


@asynccontextmanager
async def _docker(
    configs: Sequence[SandboxConfig], files: OperatorFiles, gateway_id: str, ownership: Ownership
) -> AsyncIterator[Opened]:
    async with (
        open_docker(configs[0], gateway_id) as docker,
        open_host_volumes(docker, configs, files, gateway_id) as volumes,
    ):
        yield docker, volumes


def _kubernetes(
    configs: Sequence[SandboxConfig], files: OperatorFiles, gateway_id: str, ownership: Ownership
) -> AbstractAsyncContextManager[Opened]:
    try:
        from gateway.sandboxes.backends.kubernetes.backend import open_kubernetes
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"The Kubernetes backend needs {error.name}: install callgate[kubernetes]."
        ) from error
    return open_kubernetes(configs, files, gateway_id, ownership)


_BACKENDS: dict[str, OpenBackend] = {"docker": _docker, "kubernetes": _kubernetes}
