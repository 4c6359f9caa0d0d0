"""Looks at how the sandbox is really confined. The gateway judges what it finds."""

from __future__ import annotations

import fcntl
import os
import socket
import struct
from contextlib import suppress

from runner import Json, kernel

_GET_INTERFACE_FLAGS, _UP, _LOOPBACK = 0x8913, 1, 8
_CGROUPS = "/sys/fs/cgroup"
# The kernel rounds a limit, and an engine rounds a share of a CPU.
_TOLERANCE = 1.01


def checkup(request: Json) -> Json:
    status = (line.partition(":") for line in _text("/proc/self/status").splitlines())
    capabilities = [int(value, 16) for name, _, value in status if name.startswith("Cap")]
    return {
        "root": _is_hosts_root(),
        "capabilities": not capabilities or any(capabilities),
        "no_new_privileges": kernel.forbids_new_privileges(),
        "seccomp": kernel.ENGINE_FILTERS_CALLS,
        "read_only_root": _has_read_only_root(),
        "networked": _is_networked(),
        "unwritable": [
            *(folder for folder in request["folders"] if not _takes_a_file(folder)),
            # The operator's folders are only asked, and not written in.
            *(mount for mount in request["mounts"] if not os.access(mount, os.W_OK)),
        ],
        "ignored_limits": ignored_limits(request["limits"]),
    }


def ignored_limits(stated: Json) -> list[str]:
    """Those that no cgroup in sight enforces."""
    quota = _setting("cpu", "cpu.max", "cpu.cfs_quota_us")
    period = _setting("cpu", "cpu.max", "cpu.cfs_period_us", field=-1)
    found = {
        "memory_mb": _setting("memory", "memory.max", "memory.limit_in_bytes") / (1 << 20),
        "processes": _setting("pids", "pids.max", "pids.max"),
        "cpus": min(os.cpu_count() or 1, quota / min(period, 1_000_000)),
    }
    return [name for name in found if stated.get(name) and found[name] > stated[name] * _TOLERANCE]


def counts_only_own_processes() -> bool:
    """Whether RLIMIT_NPROC leaves out the processes of other sandboxes, and of the host's user.

    From Linux 5.14 it counts within a user namespace. The one that Podman makes for each container
    shows by mapping the sandbox's user to the root of the engine's own namespace.
    """
    release = [int(part) for part in os.uname().release.split(".")[:2] if part.isdigit()]
    return release >= [5, 14] and os.getuid() != 0 and _outside(os.getuid(), "uid_map") == 0


def _is_hosts_root() -> bool:
    """A rootless engine's id 0 is its ordinary user."""
    groups = (*os.getresgid(), *os.getgroups())
    return any(
        0 in ids and _outside(0, name) == 0
        for ids, name in ((os.getresuid(), "uid_map"), (groups, "gid_map"))
    )


def _outside(inside: int, map_name: str) -> int:
    for line in _text(f"/proc/self/{map_name}").splitlines():
        first, outside, count = map(int, line.split())
        if first <= inside < first + count:
            return outside + inside - first
    return inside


def _has_read_only_root() -> bool:
    """Not by `statvfs`, whose flags gVisor may leave out."""
    mounts = (line.split(" ") for line in _text("/proc/self/mounts").splitlines())
    options = [fields[3] for fields in mounts if fields[1:2] == ["/"]]
    return bool(options) and "ro" in options[-1].split(",")


def _is_networked() -> bool:
    asking = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        for _, name in socket.if_nameindex():
            question = struct.pack("16s24x", os.fsencode(name))
            answer = fcntl.ioctl(asking.fileno(), _GET_INTERFACE_FLAGS, question)
            if struct.unpack_from("16xH", answer)[0] & (_UP | _LOOPBACK) == _UP:
                return True
        return False
    finally:
        asking.close()


def _takes_a_file(folder: str) -> bool:
    try:
        try:
            # It has no name, so the copy does not change.
            fd = os.open(folder, os.O_WRONLY | os.O_TMPFILE, 0o600)
        except OSError:  # Not every file system has such files.
            name = f"{folder}/.callgate-{os.urandom(6).hex()}"
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            os.unlink(name)
        with open(fd, "wb") as file:
            file.write(b"\n")
    except OSError:
        return False
    return True


def _setting(controller: str, v2_name: str, v1_name: str, field: int = 0) -> float:
    """The lowest in the sandbox's cgroup and those above it. Infinite if there is none."""
    lowest = float("inf")
    for line in _text("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        top, name = (f"{_CGROUPS}/{controller}", v1_name) if controllers else (_CGROUPS, v2_name)
        steps = path.rstrip("/").split("/")
        for depth in range(len(steps)):
            with suppress(ValueError, IndexError):  # It says "max", or there is no such file.
                value = int(_text(f"{top}{'/'.join(steps[: depth + 1])}/{name}").split()[field])
                lowest = min(lowest, value) if value > 0 else lowest
    return lowest


def _text(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return file.read().decode(errors="replace")
    return ""
