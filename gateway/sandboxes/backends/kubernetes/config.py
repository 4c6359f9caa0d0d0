"""The `[sandbox.kubernetes]` section of the config."""

from typing import Annotated, Literal

from pydantic import Field, IPvAnyAddress, PositiveFloat, PositiveInt, field_validator

from gateway.core.config import ConfigPath, Section
from gateway.core.values import JsonObject

Quantity = Annotated[str, Field(pattern=r"^\d+(\.\d+)?([KMGTP]i|[mkMGTP])?$")]


class KubernetesConfig(Section):
    # The uid and gid of every command. Keepers have the gateway's, whatever a profile says.
    user: PositiveInt = 1000
    # What the scheduler sets aside for a sandbox, capped at the sandbox's limits.
    cpu_request: float = Field(0.1, ge=0.001)
    memory_request_mb: PositiveInt = 256
    node_selector: dict[str, str] = {}
    tolerations: tuple[JsonObject, ...] = ()
    image_pull_secrets: tuple[str, ...] = ()
    # Scheduling, attaching the volume and pulling the image must all fit in this.
    start_timeout_s: PositiveFloat = 180
    # These three apply to a claim only when it is created.
    storage_class: str | None = None
    workspace_size: Quantity = "10Gi"
    access_mode: Literal["ReadWriteOnce", "ReadWriteMany"] = "ReadWriteOnce"

    # The keys below apply to the whole gateway, whatever a profile says.
    # The gateway's own image, for the pods that mount workspaces' claims.
    keeper_image: str | None = None
    keeper_memory_mb: int = Field(2048, ge=128)
    # How long such a pod stays after its last use.
    keeper_linger_s: float = Field(60, ge=5)
    namespace: str = Field("callgate-sandboxes", pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")
    # The pod's own service account when unset; never ~/.kube/config, whose context may be anything.
    kubeconfig: ConfigPath | None = None
    context: str | None = None
    isolation: Literal["network-policy", "interface-down"] = "network-policy"
    # Where this gateway listens for the probe. By default, the address facing the API server.
    probe_host: IPvAnyAddress | None = None
    probe_port: int = Field(0, ge=0, le=65535)

    @field_validator("probe_host")
    @classmethod
    def _check_probe_host(cls, host: IPvAnyAddress | None) -> IPvAnyAddress | None:
        if host and (host.is_loopback or host.is_unspecified):
            raise ValueError("must be an address of this machine that pods can reach")
        return host
