"""The pods and volume claims that the gateway creates. Every hardening setting is in this file."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import cache

from gateway.core.bundled import SANDBOX_DIR
from gateway.core.network import SANDBOX_FILES_DIR
from gateway.core.sessions import SANDBOX_HOME, WORKSPACE_ROOT, Session, Workspace
from gateway.core.values import JsonObject
from gateway.sandboxes.backends.base import GATEWAY_LABEL, SESSION_LABEL, ContainerSpec
from gateway.sandboxes.backends.kubernetes.claim_files import CLAIM_ROOT, RELEASED_HOMES, build
from gateway.sandboxes.channel import RUNNER_COMMAND
from gateway.sandboxes.channel.wire import IMAGE_VALUE_PREFIX
from gateway.sandboxes.config import CACHE_DIR, SandboxConfig

# `sandbox`, `keeper`, `cleanup`, `probe`, or `control`: the one that network policy should let out.
ROLE_LABEL = "callgate.role"
# On a pod that mounts a workspace's claim: the claim's name.
CLAIM_LABEL = "callgate.claim"
# An annotation of a sandbox's pod: its session's limit.
DISK_MB = "callgate.disk-mb"
SANDBOX, CHANNEL, METER, KEEPER = "sandbox", "channel", "meter", "keeper"
# Where containers of ours have a session's claim, and its folders by where the sandbox has them.
SESSION_ROOT = "/session"
SESSION_FOLDERS = {WORKSPACE_ROOT: "workspace", SANDBOX_HOME: "home", CACHE_DIR: "cache"}
_IN_USE = "/tmp/in-use"

_WRITABLE = "|".join(f"{each}/*" for each in (*SESSION_FOLDERS, SANDBOX_FILES_DIR, "/tmp", "/dev"))
# Runs its arguments without the search paths' entries that commands can write. The gateway cannot
# read an image's variables on a cluster, so this is left to the shell, with only its builtins.
FROM_THE_IMAGE = (
    "/bin/sh",
    "-fc",
    f"""IFS=:
for name in PATH LD_LIBRARY_PATH; do
    eval "all=\\$$name"; safe=
    for entry in $all; do
        case $entry/ in /|{_WRITABLE}|*/../*|/./*|//*) ;; /*) safe=${{safe:+$safe:}}$entry ;; esac
    done
    [ "$safe" = "$all" ] || export "{IMAGE_VALUE_PREFIX}$name=$all" "$name=${{safe:-/usr/bin}}"
done
exec "$@"
""",
    "sh",
)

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
    digest = _digest(gateway_id, workspace.tenant, workspace.name)
    readable = re.sub("[^a-z0-9]+", "-", f"{workspace.tenant}-{workspace.name}".lower())
    return f"ws-{readable[:34].strip('-')}-{digest}"


def session_claim_name(gateway_id: str, session_id: str) -> str:
    return f"session-{_digest(gateway_id, session_id)}"


def claim(gateway_id: str, workspace: Workspace, config: SandboxConfig) -> JsonObject:
    made = _claim(claim_name(gateway_id, workspace), config.kubernetes.workspace_size, config)
    made["metadata"]["labels"] = {GATEWAY_LABEL: gateway_id}
    made["metadata"]["annotations"] = {
        "callgate.tenant": workspace.tenant,
        "callgate.workspace": workspace.name,
        "callgate.fresh": json.dumps(workspace.fresh),
    }
    return made


def workspace_of(claim: JsonObject) -> Workspace:
    about = claim["metadata"]["annotations"]
    fresh = about.get("callgate.fresh") == "true"
    return Workspace(about["callgate.workspace"], about["callgate.tenant"], fresh=fresh)


def session_claim(gateway_id: str, session_id: str, config: SandboxConfig) -> JsonObject:
    """For the session's copy, cache and home."""
    made = _claim(session_claim_name(gateway_id, session_id), f"{config.disk_mb}Mi", config)
    made["metadata"]["labels"] = {GATEWAY_LABEL: gateway_id, SESSION_LABEL: session_id}
    return made


def sandbox_pod(spec: ContainerSpec, *, interface_down: bool) -> JsonObject:
    config = spec.config
    claimed = spec.mounts[0].source.partition("/")[0]
    folders = {mount: mount.source.partition("/")[2] for mount in spec.mounts}
    entry = [*FROM_THE_IMAGE, *program("entry", *RUNNER_COMMAND)]
    sandbox = _container(SANDBOX, config, entry) | {
        "workingDir": WORKSPACE_ROOT,
        "env": [{"name": "HOME", "value": SANDBOX_HOME}],
        "resources": _sandbox_resources(config),
        "volumeMounts": [
            *(
                _mount("session", mount.target, subPath=folder, readOnly=mount.read_only)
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
    whole_claim = {"volumeMounts": [_mount("session", SESSION_ROOT)]}
    making = program("prepare", *(f"{SESSION_ROOT}/{folder}" for folder in folders.values()))
    pod = _pod(spec.name, {**spec.labels, ROLE_LABEL: SANDBOX}, config, interface_down)
    pod["spec"]["initContainers"].append(_container("prepare", config, making) | whole_claim)
    # The claim is measured by an exec here, where commands cannot interfere.
    meter = _container(METER, config, ["sleep", "infinity"]) | whole_claim
    meter["resources"] = {**_SMALL, "limits": {"cpu": "1", "memory": "512Mi"}}
    pod["spec"]["containers"] = [channel, sandbox, meter]
    pod["metadata"]["annotations"][DISK_MB] = str(config.disk_mb)
    pod["spec"]["volumes"] += [
        _in_memory("tmp", config.tmp_mb),
        _in_memory("files", 4),
        _in_memory("channel", 1),
        _identity(pod, spec.user.account_files()),
        _claimed("session", claimed),
    ]
    return pod


def for_any_claim(configs: Sequence[SandboxConfig]) -> SandboxConfig:
    """The gateway's config, for pods that may go wherever some profile has had a claim bound.

    They run no agent's code, and get the node's own runtime: two pods of a sandboxed runtime share
    neither file locks nor file events.
    """
    clusters = [each.kubernetes for each in configs]
    placement = {
        "node_selector": {
            label: value
            for label, value in clusters[0].node_selector.items()
            if all(each.node_selector.get(label) == value for each in clusters)
        },
        "tolerations": tuple(
            {json.dumps(one): one for each in clusters for one in each.tolerations}.values()
        ),
    }
    cluster = clusters[0].model_copy(update=placement)
    return configs[0].model_copy(update={"runtime": None, "kubernetes": cluster})


def keeper_pod(gateway_id: str, claim: JsonObject, config: SandboxConfig) -> JsonObject:
    """Replicas that would make the same pod give it the same name, and so share it."""
    cluster = config.kubernetes
    config = config.model_copy(update={"image": cluster.keeper_image})
    labels = {GATEWAY_LABEL: gateway_id, ROLE_LABEL: KEEPER}
    pod = _pod("", labels, config, cluster.isolation == "interface-down")
    keeper = _container(KEEPER, config, program("linger", _IN_USE, cluster.keeper_linger_s)) | {
        "resources": {
            "requests": {"cpu": "10m", "memory": "96Mi"},
            "limits": {"cpu": "2", "memory": f"{cluster.keeper_memory_mb}Mi"},
        },
        "volumeMounts": [_mount("tmp", "/tmp")],
    }
    pod["spec"]["containers"] = [keeper]
    pod["spec"]["volumes"].append(_in_memory("tmp", 64))
    _give_workspace(pod, keeper, claim["metadata"]["name"])
    pod["metadata"]["name"] = f"callgate-keeper-{_digest(pod, claim['metadata']['uid'], build())}"
    return pod


def keeper_command() -> list[str]:
    return ["python3", "-I", "-m", f"{__package__}.keeper_process", build(), _IN_USE]


def job_pod(
    name: str,
    labels: Mapping[str, str],
    config: SandboxConfig,
    command: Sequence[str],
    *,
    interface_down: bool = False,
) -> JsonObject:
    """Runs one of the gateway's own programs, placed and confined as a sandbox is."""
    pod = _pod(name, labels, config, interface_down)
    pod["spec"]["containers"] = [_container("job", config, command)]
    pod["spec"]["activeDeadlineSeconds"] = 3600
    return pod


def home_moving_pod(
    name: str, gateway_id: str, session: Session, user: int, config: SandboxConfig
) -> JsonObject:
    """A pod apart, so that no sandbox's pod has the workspace's claim. `user` owns the home."""
    labels = {GATEWAY_LABEL: gateway_id, ROLE_LABEL: "cleanup"}
    homes = RELEASED_HOMES / session.id, f"{SESSION_ROOT}/{SESSION_FOLDERS[SANDBOX_HOME]}"
    down = config.kubernetes.isolation == "interface-down"
    pod = job_pod(name, labels, config, program("move_home", *homes), interface_down=down)
    pod["spec"]["securityContext"]["runAsUser"] = user
    [job] = pod["spec"]["containers"]
    job["volumeMounts"] = [_mount("session", SESSION_ROOT)]
    pod["spec"]["volumes"].append(_claimed("session", session_claim_name(gateway_id, session.id)))
    _give_workspace(pod, job, claim_name(gateway_id, session.workspace))
    return pod


def _claim(name: str, size: str, config: SandboxConfig) -> JsonObject:
    return {
        "metadata": {"name": name},
        "spec": {
            "accessModes": [config.kubernetes.access_mode],
            "storageClassName": config.kubernetes.storage_class,
            "resources": {"requests": {"storage": size}},
        },
    }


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


def _give_workspace(pod: JsonObject, container: JsonObject, claimed: str) -> None:
    """Pods with one claim share a node, whatever its access mode, for its locks and file events."""
    pod["metadata"]["labels"][CLAIM_LABEL] = claimed
    pod["spec"]["volumes"].append(_claimed("claim", claimed))
    container["volumeMounts"].append(_mount("claim", str(CLAIM_ROOT)))
    together = {
        "labelSelector": {"matchLabels": {CLAIM_LABEL: claimed}},
        "topologyKey": "kubernetes.io/hostname",
    }
    pod["spec"]["affinity"] = {
        "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [together]}
    }


def _claimed(name: str, claim: str) -> JsonObject:
    return {"name": name, "persistentVolumeClaim": {"claimName": claim}}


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


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]
