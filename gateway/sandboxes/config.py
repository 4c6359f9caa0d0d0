"""The `[sandbox]` section of the config."""

import posixpath
import re
from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from gateway.core.config import ConfigPath, Section
from gateway.core.network import SANDBOX_FILES_DIR
from gateway.core.sessions import SANDBOX_HOME, WORKSPACE_ROOT
from gateway.sandboxes.backends.kubernetes.config import KubernetesConfig
from gateway.sandboxes.trees.scratch_names import BUILT_IN_NAMES

# Package managers' caches, which later sessions inherit with the copy.
CACHE_DIR = "/var/cache/callgate"
# Installed tools, which every sandbox shares.
TOOLCHAIN_DIR = "/opt/callgate"
_OWN_TREES = (WORKSPACE_ROOT, SANDBOX_FILES_DIR, CACHE_DIR, TOOLCHAIN_DIR)
_RESERVED_TREES = (*_OWN_TREES, "/proc", "/sys", "/dev")
_RESERVED = (*_RESERVED_TREES, SANDBOX_HOME, "/tmp", "/etc/passwd", "/etc/group", "/usr/bin")
# A name, and perhaps a version. A channel or a URL is not allowed.
_PACKAGE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*(?:[ =<>!~][A-Za-z0-9_ .,*|=<>!~+]*)?")


def is_reserved(target: str) -> bool:
    """Whether a mount there would hide, or add files to, a path that every sandbox needs."""
    folder = target.rstrip("/") + "/"
    return any(f"{path}/".startswith(folder) for path in _RESERVED) or any(
        folder.startswith(f"{tree}/") for tree in _RESERVED_TREES
    )


def is_recipe(file: Path) -> bool:
    """Whether it describes an image. `callgate trust` tells one from a config by its name."""
    return bool(re.search(r"(?i)dockerfile|containerfile|devcontainer\.json$", file.name))


class ExtraMount(Section):
    source: ConfigPath
    target: str
    read_only: bool = True

    @field_validator("target")
    @classmethod
    def _check_target(cls, target: str) -> str:
        if not target.startswith("/"):
            raise ValueError("must be an absolute path in the sandbox")
        target = posixpath.normpath("/" + target.lstrip("/"))
        if is_reserved(target) and not target.startswith(f"{WORKSPACE_ROOT}/"):
            raise ValueError(f"the sandbox needs {target} for itself; try a path under /mnt")
        return target


class SandboxConfig(Section):
    backend: Literal["docker", "kubernetes"] = "docker"
    image: str | None = None
    # Built in place of the default image. Its folder is the build context.
    dockerfile: ConfigPath | None = None
    # From conda-forge, such as "jq" or "nodejs=22".
    packages: tuple[str, ...] = ()
    # Whether to install what a bound workspace's manifests and hooks call for.
    detect_toolchain: bool = True
    # An OCI runtime that Docker knows, such as gVisor's `runsc`; on Kubernetes, a RuntimeClass.
    runtime: str | None = None
    memory_mb: int = Field(default=4096, ge=32)
    processes: int = Field(default=1024, ge=16)
    # On Docker, this is capped at the machine's number of CPUs.
    cpus: float = Field(default=4, ge=0.01)
    # The size of /tmp, which counts as memory. A quarter of `memory_mb` when unset.
    scratch_mb: PositiveInt | None = None
    mounts: tuple[ExtraMount, ...] = ()
    # Names of dependency and cache folders, besides the built-in ones.
    scratch_folders: tuple[str, ...] = ()
    # How much of a bound workspace's scratch folders is copied in from the host.
    scratch_seed_mb: NonNegativeInt = 2048
    # The most that a session's copy may hold, scratch folders aside.
    max_files: PositiveInt = 1_000_000
    max_copy_mb: PositiveInt = 20_480
    # All that one session may keep on disk. The largest copy fits three times.
    disk_mb: PositiveInt = 65_536
    idle_timeout_s: PositiveFloat = 1800
    # How long a running call may go on after a file appears that needs a mask.
    mask_grace_s: NonNegativeFloat = 0.25
    kubernetes: KubernetesConfig = KubernetesConfig()

    # The keys below apply to the whole gateway, whatever a profile says.
    max_live: PositiveInt = 256
    pool_size: NonNegativeInt = 0
    # The free space below which the greediest session is stopped. When unset, 2048 or a tenth of
    # the disk, whichever is less.
    min_free_mb: PositiveInt | None = None
    # Found as the Docker CLI finds it, when unset.
    docker_host: str | None = None
    # Homes, kept workspaces, copies and what undo needs; `sandboxes` in the state directory when
    # unset. Homes and copies are in volumes instead if the engine cannot mount from here.
    data_dir: ConfigPath | None = None
    # Installed packages.
    toolchain_dir: ConfigPath | None = None
    # Or the URL of a mirror.
    package_channel: str = "conda-forge"

    @property
    def toolchain_folder(self) -> Path:
        """The user's cache by default, so that each project's gateway has the same tools."""
        parent = self.data_dir or user_cache_path("callgate")
        return self.toolchain_dir or parent / "toolchains"

    @field_validator("packages")
    @classmethod
    def _check_packages(cls, packages: tuple[str, ...]) -> tuple[str, ...]:
        packages = tuple(dict.fromkeys(each.strip() for each in packages))
        if wrong := [each for each in packages if not _PACKAGE.fullmatch(each)]:
            raise ValueError(f'{wrong[0]!r} is not a package such as "jq" or "nodejs=22"')
        return packages

    @field_validator("dockerfile")
    @classmethod
    def _check_dockerfile(cls, file: Path | None) -> Path | None:
        if file and not is_recipe(file):
            raise ValueError("its name must contain Dockerfile or Containerfile")
        return file

    @property
    def scratch_names(self) -> tuple[str, ...]:
        return (*BUILT_IN_NAMES, *self.scratch_folders)

    @field_validator("scratch_folders")
    @classmethod
    def _check_scratch_folders(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(name.rstrip("/") for name in names)
        if any(name in ("", ".", "..", ".git") or set(name) & set("/*?") for name in names):
            raise ValueError('give plain folder names, such as "build"; each matches at any depth')
        return names

    @property
    def tmp_mb(self) -> int:
        return self.scratch_mb or self.memory_mb // 4

    @model_validator(mode="after")
    def _check_scratch(self) -> "SandboxConfig":
        if self.tmp_mb > self.memory_mb * 3 // 4:
            raise ValueError("scratch_mb counts as memory: keep it within 3/4 of memory_mb")
        return self

    @model_validator(mode="after")
    def _check_kubernetes(self) -> "SandboxConfig":
        if self.backend == "kubernetes" and (self.packages or self.dockerfile):
            raise ValueError(
                "Kubernetes builds no image and mounts no toolchain: remove packages and "
                "dockerfile, and put the programs in the image"
            )
        if self.backend == "kubernetes" and not self.image:
            raise ValueError("Kubernetes builds no image: set image to one that nodes can pull")
        if self.backend == "kubernetes" and not self.kubernetes.keeper_image:
            raise ValueError(
                "only pods of the gateway's own image mount workspaces: set "
                "kubernetes.keeper_image to one built from deploy/gateway.Dockerfile"
            )
        if self.backend == "kubernetes" and self.mounts:
            raise ValueError("a pod cannot mount this machine's folders: remove mounts")
        return self
