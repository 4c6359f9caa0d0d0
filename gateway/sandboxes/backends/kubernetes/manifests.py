"""The pods and volume claims that the gateway creates. Every hardening setting is in this file."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import cache

from gateway.core.bundled import SANDBOX_DIR
from gateway.core.network import SANDBOX_FILES_DIR
from gateway.core.sessions import SANDBOX_HOME, WORKSPACE_ROOT, Workspace
from gateway.core.values import JsonObject
from gateway.sandboxes.backends.base import GATEWAY_LABEL, ContainerSpec
from gateway.sandboxes.channel import RUNNER_COMMAND
from gateway.sandboxes.config import SandboxConfig

# `sandbox`, `cleanup`, `probe`, or `control`: the one pod that network policy should let out.
ROLE_LABEL = "callgate.role"
CLAIM_LABEL = "callgate.claim"
SANDBOX, CHANNEL = "sandbox", "channel"
CLAIM_ROOT = "/claim"

_SMALL = {"requests": {"cpu": "10m", "memory": "24Mi"}, "limits": {"cpu": "1", "memory": "128Mi"}}
_HARDENED = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}


@cache
def program_sources() -> dict[str, str]:
    """The small programs in sandbox/pod. The first call blocks while it reads them."""
    return {path.stem: path.read_text("utf-8") for path in (SANDBOX_DIR / "pod").glob("*.py")}


def program(name: str, *arguments: object) -> list[str]:
    """The source is passed as an argument, so that the image does not need to contain it."""
    return ["python3", "-I", "-S", "-c", program_sources()[name], *map(str, arguments)]


def claim_name(gateway_id: str, workspace: Workspace) -> str:
    """A readable name, with a hash that keeps it unique whatever characters were dropped."""
    parts = (gateway_id, workspace.tenant, workspace.name)
    digest = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]
    readable = re.sub("[^a-z0-9]+", "-", f"{workspace.tenant}-{workspace.name}".lower())
    return f"ws-{readable[:34].strip('-')}-{digest}"


def claim(gateway_id: str, workspace: Workspace, config: SandboxConfig) -> JsonObject:
    cluster = config.kubernetes
    return {
        "metadata": {
            "name": claim_name(gateway_id, workspace),
            "labels": {GATEWAY_LABEL: gateway_id},
            "annotations": {
                "callgate.tenant": workspace.tenant,
                "callgate.workspace": workspace.name,
            },
        },
        "spec": {
            "accessModes": [cluster.access_mode],
            "storageClassName": cluster.storage_class,
            "resources": {"requests": {"storage": cluster.workspace_size}},
        },
    }


def sandbox_pod(spec: ContainerSpec, *, interface_down: bool) -> JsonObject:
    config = spec.config
    claimed = spec.mounts[0].source.partition("/")[0]
    folders = {mount: mount.source.partition("/")[2] for mount in spec.mounts}
    sandbox = _container(SANDBOX, config, program("entry", *RUNNER_COMMAND)) | {
        "workingDir": WORKSPACE_ROOT,
        "env": [{"name": "HOME", "value": SANDBOX_HOME}],
        "resources": _sandbox_resources(config),
        "volumeMounts": [
            *(
                _mount("claim", mount.target, subPath=folder, readOnly=mount.read_only)
                for mount, folder in folders.items()
            ),
            _mount("tmp", "/tmp"),
            _mount("files", SANDBOX_FILES_DIR),
            _mount("identity", "/etc/passwd", subPath="passwd", readOnly=True),
            _mount("identity", "/etc/group", subPath="group", readOnly=True),
        ],
    }
    # The channel runs as another user, in its own PID and mount namespaces, so commands cannot
    # signal or reach it.
    channel = _container(CHANNEL, config, program("relay")) | {
        "securityContext": _HARDENED | {"runAsUser": spec.user.uid + 1},
        "volumeMounts": [_mount("channel", "/channel")],
    }
    making = program("prepare", *(f"{CLAIM_ROOT}/{folder}" for folder in folders.values()))
    prepare = _container("prepare", config, making) | {
        "volumeMounts": [_mount("claim", CLAIM_ROOT)]
    }
    pod = _pod(spec.name, {**spec.labels, ROLE_LABEL: "sandbox"}, config, interface_down)
    pod["spec"]["initContainers"].append(prepare)
    pod["spec"]["containers"] = [channel, sandbox]
    pod["spec"]["volumes"] += [
        _in_memory("tmp", config.tmp_mb),
        _in_memory("files", 4),
        _in_memory("channel", 1),
        _identity(pod, spec.user.account_files()),
    ]
    _give_claim(pod, claimed, config)
    return pod


def job_pod(
    name: str,
    labels: Mapping[str, str],
    config: SandboxConfig,
    command: Sequence[str],
    *,
    interface_down: bool = False,
    claimed: str | None = None,
) -> JsonObject:
    """Runs one of the gateway's own programs, placed and confined as a sandbox is."""
    pod = _pod(name, labels, config, interface_down)
    job = _container("job", config, command)
    pod["spec"]["containers"] = [job]
    pod["spec"]["activeDeadlineSeconds"] = 3600
    if claimed:
        job["volumeMounts"] = [_mount("claim", CLAIM_ROOT)]
        _give_claim(pod, claimed, config)
    return pod


def _pod(
    name: str, labels: Mapping[str, str], config: SandboxConfig, interface_down: bool
) -> JsonObject:
    cluster = config.kubernetes
    return {
        "metadata": {
            "name": name,
            "labels": dict(labels),
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
        },
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": "sandbox",
            # Names are resolved by the gateway's proxy.
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "runtimeClassName": config.runtime,
            "nodeSelector": cluster.node_selector,
            "tolerations": list(cluster.tolerations),
            "imagePullSecrets": [{"name": secret} for secret in cluster.image_pull_secrets],
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": cluster.user,
                "runAsGroup": cluster.user,
                "fsGroup": cluster.user,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "initContainers": [_interface_down(config)] if interface_down else [],
            "volumes": [],
        },
    }


def _container(name: str, config: SandboxConfig, command: Sequence[str]) -> JsonObject:
    return {
        "name": name,
        "image": config.image,
        # The kubelet would expand `$(NAME)`, and reads `$$` as one `$`.
        "command": [word.replace("$", "$$") for word in command],
        "securityContext": _HARDENED,
        "resources": _SMALL,
        # This is a file on the node that anyone may write, so it goes where only root can look.
        "terminationMessagePath": "/root/.termination-log",
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _interface_down(config: SandboxConfig) -> JsonObject:
    """An init container that takes the network down. It mounts nothing, and exits before calls."""
    powers = {
        "runAsNonRoot": False,
        "runAsUser": 0,
        "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]},
    }
    container = _container("interface-down", config, program("interface_down"))
    return container | {"securityContext": _HARDENED | powers}


def _sandbox_resources(config: SandboxConfig) -> JsonObject:
    cluster = config.kubernetes
    return {
        "requests": {
            "cpu": f"{min(cluster.cpu_request, config.cpus):g}",
            "memory": f"{min(cluster.memory_request_mb, config.memory_mb)}Mi",
        },
        "limits": {"cpu": f"{config.cpus:g}", "memory": f"{config.memory_mb}Mi"},
    }


def _give_claim(pod: JsonObject, claimed: str, config: SandboxConfig) -> None:
    pod["metadata"]["labels"][CLAIM_LABEL] = claimed
    volume = {"name": "claim", "persistentVolumeClaim": {"claimName": claimed}}
    pod["spec"]["volumes"].append(volume)
    if config.kubernetes.access_mode == "ReadWriteOnce":  # Only one node can mount it at a time.
        together = {
            "labelSelector": {"matchLabels": {CLAIM_LABEL: claimed}},
            "topologyKey": "kubernetes.io/hostname",
        }
        pod["spec"]["affinity"] = {
            "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [together]}
        }


def _identity(pod: JsonObject, files: Mapping[str, str]) -> JsonObject:
    """A volume of files that are stored in the pod's annotations, so no ConfigMap is needed."""
    items = []
    for name, text in files.items():
        pod["metadata"]["annotations"][f"callgate.{name}"] = text
        field = {"fieldPath": f"metadata.annotations['callgate.{name}']"}
        items.append({"path": name, "fieldRef": field})
    return {"name": "identity", "downwardAPI": {"items": items}}


def _in_memory(name: str, size_mb: int) -> JsonObject:
    return {"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": f"{size_mb}Mi"}}


def _mount(volume: str, target: str, **options: object) -> JsonObject:
    return {"name": volume, "mountPath": target, **options}
