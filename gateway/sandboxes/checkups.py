"""Judges what a runner finds around it. The same holds on every backend."""

from gateway.core.errors import Unavailable
from gateway.core.health import Finding
from gateway.core.text import visible
from gateway.sandboxes.channel.replies import Checkup
from gateway.sandboxes.config import SandboxConfig


def require_confined(checkup: Checkup, config: SandboxConfig) -> None:
    # Such a pod has a live interface, and its backend tests that nothing gets through.
    by_policy = config.backend == "kubernetes" and config.kubernetes.isolation == "network-policy"
    found = {
        "it runs as root, or in root's group": checkup.root,
        "it has capabilities": checkup.capabilities,
        "it can gain privileges": not checkup.no_new_privileges,
        # gVisor and Kata give it a kernel of its own, and put no filter in front of that.
        "it has no seccomp filter": not (checkup.seccomp or config.runtime),
        "its root file system is writable": not checkup.read_only_root,
        "it has a network interface": checkup.networked and not by_policy,
    }
    if breaches := [breach for breach, holds in found.items() if holds]:
        raise Unavailable(
            f"The engine did not confine it: {'; '.join(breaches)}. Check the engine's defaults. "
            "If its default runtime is gVisor or Kata, name that in sandbox.runtime."
        )


def about_limits(checkup: Checkup) -> Finding:
    if not (ignored := checkup.ignored_limits):
        message = "The engine limits a sandbox's memory, processes and CPU."
        return Finding(part="limits", level="ok", message=message)
    message = f"No cgroup in a sandbox enforces {', '.join(f'sandbox.{x}' for x in ignored)}. "
    if set(ignored) - {"cpus"}:
        message += "The runner kills what passes the memory or process limit, a moment later. "
    message += "A rootless engine needs cgroup v2 and delegated controllers; a pod, podPidsLimit."
    return Finding(part="limits", level="warning", message=message, ignored_limits=ignored)


def about_mount(target: str, uid: int) -> Finding:
    message = (
        f"sandbox.mounts: {visible(target)} is meant to be writable, but the sandbox's user "
        f"(uid {uid}) cannot write there. Give its source to that user, or set read_only."
    )
    return Finding(part="mounts", level="warning", message=message)
