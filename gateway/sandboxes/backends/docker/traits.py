"""How one engine differs from rootful Docker, and what a container's request needs for that."""

from collections.abc import Collection
from dataclasses import dataclass

import docker

from gateway.core.network import SANDBOX_FILES_DIR
from gateway.core.values import JsonObject
from gateway.sandboxes.backends.base import User
from gateway.sandboxes.channel.wire import DOOR_VARIABLE

# The fields of a request that need each cgroup controller.
_NEEDING = {"cpu": ("NanoCpus",), "memory": ("Memory", "MemorySwap"), "pids": ("PidsLimit",)}
_INFO_FLAGS = {"cpu": "CpuCfsQuota", "memory": "MemoryLimit", "pids": "PidsLimit"}
_NO_DEFAULT_FILTER = "name=seccomp,profile=unconfined"


@dataclass(frozen=True, slots=True)
class Traits:
    # The engine's answer to /info.
    info: JsonObject
    podman: bool
    controllers: Collection[str]

    @classmethod
    def of(cls, api: docker.APIClient) -> "Traits":
        """It blocks, and raises what docker-py does."""
        info = api.info()
        # Only Podman adds this field. Its other fields describe the machine's controllers, and not
        # those that were delegated to its user.
        if "BuildahVersion" in info:
            own = api.get(f"{api.base_url}/v4.0.0/libpod/info", timeout=api.timeout)
            own.raise_for_status()
            return cls(info, True, own.json()["host"].get("cgroupControllers") or ())
        return cls(info, False, [name for name, flag in _INFO_FLAGS.items() if info.get(flag)])

    @property
    def name(self) -> str:
        product = f"{'Podman' if self.podman else 'Docker'} {self.info.get('ServerVersion')}"
        return f"Rootless {product}" if self.rootless else product

    @property
    def machine(self) -> str:
        """As `uname -m` names it. Podman gives Go's name."""
        name: str = self.info["Architecture"]
        return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)

    @property
    def rootless(self) -> bool:
        return self._has("rootless")

    @property
    def remaps_users(self) -> bool:
        return self.rootless or self._has("userns")

    @property
    def selinux(self) -> bool:
        return self._has("selinux")

    @property
    def snap(self) -> bool:
        return str(self.info.get("DockerRootDir")).startswith("/var/snap/")

    @property
    def volume_options(self) -> dict[str, str] | None:
        """Podman gives an empty volume the owner of the image's folder, unless it has its own."""
        return {"o": "uid=0,gid=0"} if self.podman else None

    def _has(self, option: str) -> bool:
        listed = self.info.get("SecurityOptions") or ()
        return any(each.partition(",")[0] == f"name={option}" for each in listed)

    def adapt(self, request: JsonObject, user: User | None) -> JsonObject:
        """`user` is the sandbox's, for a sandbox and for a job that works on its files."""
        # An engine refuses a limit that it has no controller for. The runner reports the lack.
        dropped = {
            field for name in _NEEDING.keys() - set(self.controllers) for field in _NEEDING[name]
        }
        host = {key: value for key, value in request["HostConfig"].items() if key not in dropped}
        if self.snap:
            # With it, AppArmor stops the container's first exec. The runner sets the flag itself.
            host["SecurityOpt"] = [o for o in host["SecurityOpt"] if o != "no-new-privileges"]
        if _NO_DEFAULT_FILTER in (self.info.get("SecurityOptions") or ()):
            # Some releases of Docker Desktop are set up so, and a sandbox would then be refused.
            host["SecurityOpt"] = [*host["SecurityOpt"], "seccomp=builtin"]
        binds = [each["Source"] for each in host.get("Mounts", ()) if each["Type"] == "bind"]
        if self.selinux and not all(x.startswith(f"{self.info['DockerRootDir']}/") for x in binds):
            # The other way is to relabel the operator's folders, which locks out their services.
            host["SecurityOpt"] = [*host["SecurityOpt"], "label=disable"]
        if not self.podman:
            return {**request, "HostConfig": host}
        # Even a forced removal first asks it to stop, and waits ten seconds.
        request = {**request, "StopSignal": "SIGKILL"}
        if self.rootless and user:
            # The sandbox's user is then the engine's, so that it can use that user's folders.
            host["UsernsMode"] = f"keep-id:uid={user.uid},gid={user.gid}"
        if "Tmpfs" not in host:  # It is a job, and has no runner.
            return {**request, "HostConfig": host}
        host["Tmpfs"] = {
            **host["Tmpfs"],
            # Podman has `U` in place of `uid=`, and would make the other two writable.
            SANDBOX_FILES_DIR: "size=4m,exec,U,mode=0755",
            "/run": "notmpcopyup,size=64k,mode=0755",
            "/var/tmp": "ro,notmpcopyup,size=4k",
        }
        return {**request, "Env": [*request["Env"], f"{DOOR_VARIABLE}=1"], "HostConfig": host}
