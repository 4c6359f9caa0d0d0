"""The containers that the gateway asks Docker for. `traits.py` adapts them to other engines."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gateway.core.bounded import MB
from gateway.core.network import SANDBOX_FILES_DIR
from gateway.core.sessions import SANDBOX_HOME, WORKSPACE_ROOT
from gateway.core.values import JsonObject
from gateway.sandboxes.backends.base import ContainerSpec, Mount, User, VolumeMount
from gateway.sandboxes.channel import RUNNER_COMMAND
from gateway.sandboxes.channel.wire import IMAGE_VALUE_PREFIX
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.mounts.rules import within

INSPECTED = "/callgate-inspected"
# Where a job has a sandbox's files. At their usual paths, the image's PATH might lead into them.
VOLUMES = "/callgate-volumes"
_HARDENED = {
    "NetworkMode": "none",
    "ReadonlyRootfs": True,
    "CapDrop": ["ALL"],
    "SecurityOpt": ["no-new-privileges"],
    "IpcMode": "private",
    "Init": False,
    # The stream carries calls and their results, which must not reach Docker's logs.
    "LogConfig": {"Type": "none"},
}
_OVER_FILES = ("CHOWN", "DAC_OVERRIDE", "FOWNER")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_ALWAYS_WRITABLE = (WORKSPACE_ROOT, SANDBOX_HOME, SANDBOX_FILES_DIR, "/tmp", "/dev")
# Shell text that succeeds if an image has the thing. Debian's python3-minimal has no ctypes.
_PROBES = {
    "python": "python3 -I -S -c 'import ctypes, json, sys; sys.exit(sys.hexversion < 0x3090000)'",
    "rg": "command -v rg",
    "glibc": "getconf GNU_LIBC_VERSION || ls /lib*/ld-linux*",
}
# The probe adds one bit to this exit code for each thing that the image lacks.
_LACKS_NOTHING = 64


def sandbox_request(
    spec: ContainerSpec, image: str, machine_cpus: int, image_env: Sequence[str] = ()
) -> JsonObject:
    config, user = spec.config, spec.user
    return {
        "Image": image,
        "Entrypoint": [spec.python or RUNNER_COMMAND[0], *RUNNER_COMMAND[1:]],
        "Cmd": [],
        "User": f"{user.uid}:{user.gid}",
        "Env": [f"HOME={SANDBOX_HOME}", *_search_paths(image_env, spec.mounts)],
        "WorkingDir": WORKSPACE_ROOT,
        "Hostname": "sandbox",
        "Labels": dict(spec.labels),
        "OpenStdin": True,
        "StdinOnce": False,
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            **_HARDENED,
            # A runner exits when no gateway has contacted it for a while. This cleans up after it.
            "AutoRemove": True,
            "Runtime": config.runtime or "",
            "Memory": config.memory_mb * MB,
            "MemorySwap": config.memory_mb * MB,
            "PidsLimit": config.processes,
            "NanoCpus": int(min(config.cpus, machine_cpus) * 1e9),
            "ShmSize": min(64, config.memory_mb // 16) * MB,
            "Ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}],
            "ExtraHosts": ["sandbox:127.0.0.1"],
            "Tmpfs": {
                "/tmp": f"size={config.tmp_mb}m,exec,mode=1777",
                SANDBOX_FILES_DIR: f"size=4m,exec,uid={user.uid},gid={user.gid},mode=0755",
            },
            "Mounts": [_mount(mount) for mount in spec.mounts],
        },
    }


def _search_paths(image_env: Sequence[str], mounts: Sequence[Mount]) -> Iterator[str]:
    """Keeps the runner from being started out of a folder that commands can write.

    The runner gives commands the image's own values back. An empty entry is the working folder.
    """
    writable = [*_ALWAYS_WRITABLE, *(mount.target for mount in mounts if not mount.read_only)]

    def is_safe(entry: str) -> bool:
        folder = posixpath.normpath(f"/{entry.lstrip('/')}")
        return entry.startswith("/") and not any(within(folder, each) for each in writable)

    for name, _, value in (each.partition("=") for each in image_env):
        if name in _SEARCH_PATHS and (safe := ":".join(filter(is_safe, value.split(":")))) != value:
            # An empty PATH would mean the working folder too.
            yield from (f"{name}={safe or '/usr/bin'}", f"{IMAGE_VALUE_PREFIX}{name}={value}")


def emptying_request(folder: Path, image: str) -> JsonObject:
    mounts = [Mount(str(folder), VOLUMES, read_only=False)]
    script = f"find {VOLUMES} -mindepth 1 -delete"
    return _script_request(image, script, (), mounts, "0:0", ("DAC_OVERRIDE", "FOWNER"))


def giving_request(home: Path, image: str, user: User) -> JsonObject:
    script, owner = 'chown -Rh "$1" "$2" && chmod 755 "$2"', f"{user.uid}:{user.gid}"
    mounts = [Mount(str(home), VOLUMES, read_only=False)]
    return _script_request(image, script, (owner, VOLUMES), mounts, "0:0", _OVER_FILES)


def probing_request(image: str, config: SandboxConfig) -> JsonObject:
    """`lacking_by` reads its exit code."""
    checks = (f"{text} || code=$((code + {1 << bit}))" for bit, text in enumerate(_PROBES.values()))
    return {
        "Image": image,
        "Entrypoint": ["sh", "-c", "; ".join((f"code={_LACKS_NOTHING}", *checks, "exit $code"))],
        "Cmd": [],
        "User": "65534:65534",
        "WorkingDir": "/",
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            **_HARDENED,
            "Runtime": config.runtime or "",
            "Memory": config.memory_mb * MB,
            "PidsLimit": config.processes,
        },
    }


def lacking_by(exit_code: int) -> list[str]:
    """Nothing if the probe itself failed: the sandbox's start then says what is wrong."""
    bits = exit_code - _LACKS_NOTHING
    if not 0 <= bits < 1 << len(_PROBES):
        return []
    return [name for bit, name in enumerate(_PROBES) if bits >> bit & 1]


def inspecting_request(
    path: Path | None, image: str, script: str, arguments: Sequence[str]
) -> JsonObject:
    """Runs the script without privileges, with `path` at INSPECTED."""
    mounts = [Mount(str(path), INSPECTED, read_only=True)] if path else []
    return _script_request(image, script, arguments, mounts, "65534:65534")


def filling_request(
    volumes: Mapping[str, str], image: str, script: str = "true", arguments: Sequence[str] = ()
) -> JsonObject:
    """Runs the script as root. `volumes` has each one's name, by its folder in VOLUMES."""
    mounts = [VolumeMount(name, f"{VOLUMES}/{at}", False) for at, name in volumes.items()]
    return _script_request(image, script, arguments, mounts, "0:0", _OVER_FILES)


def measuring_request(mounts: Sequence[Mount], image: str, script: str, *args: str) -> JsonObject:
    """Runs the script as a root that can read everything, with the mounts' sources in VOLUMES."""
    placed = [replace(m, target=f"{VOLUMES}/{n}", read_only=True) for n, m in enumerate(mounts)]
    return _script_request(image, script, args, placed, "0:0", ("DAC_OVERRIDE",))


def gauge_request(image: str, script: str) -> JsonObject:
    """Has an empty volume at VOLUMES. The container goes when its input ends, even in a crash."""
    request = _script_request(image, script, (), (), "65534:65534")
    request["HostConfig"]["AutoRemove"] = True
    return {**request, "Volumes": {VOLUMES: {}}, "OpenStdin": True, "StdinOnce": True}


def _script_request(
    image: str,
    script: str,
    arguments: Sequence[str],
    mounts: Sequence[Mount],
    user: str,
    capabilities: Sequence[str] = (),
) -> JsonObject:
    return {
        "Image": image,
        "Entrypoint": ["sh", "-c", script, "sh", *arguments],
        "Cmd": [],
        "User": user,
        "WorkingDir": "/",
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            **_HARDENED,
            "CapAdd": list(capabilities),
            "Mounts": [_mount(mount) for mount in mounts],
        },
    }


def _mount(mount: Mount) -> JsonObject:
    common: JsonObject = {"Source": mount.source, "Target": mount.target}
    if not isinstance(mount, VolumeMount):
        return {**common, "Type": "bind", "ReadOnly": mount.read_only}
    # Without NoCopy, an empty volume takes the files and the owner that the image has at that path.
    options: JsonObject = {"NoCopy": True, **({"Subpath": mount.subpath} if mount.subpath else {})}
    return {**common, "Type": "volume", "ReadOnly": mount.read_only, "VolumeOptions": options}
