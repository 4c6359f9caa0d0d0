"""What a runner is told before its first call."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gateway.core.boundary import Unsearched
from gateway.core.network import PROXY_PORT, SANDBOX_FILES_DIR
from gateway.core.path_pattern import PathPattern
from gateway.core.sessions import SANDBOX_HOME
from gateway.core.values import JsonObject


@dataclass(frozen=True, slots=True)
class RunnerSetup:
    # These override the container's own environment variables.
    env: Mapping[str, str] = field(default_factory=dict)
    # Public files, by name, to place in SANDBOX_FILES_DIR.
    files: Mapping[str, bytes] = field(default_factory=dict)
    read_denied: Sequence[PathPattern] = ()
    secrets: Sequence[PathPattern] = ()
    unsearched: Mapping[str, Unsearched] = field(default_factory=dict)
    # A trial may write in these folders, and is not run while a file outside the copy matches.
    trial_writable: Sequence[str] = ()
    trial_unreadable: Sequence[PathPattern] = ()
    # If one of these stops being a mount point, the runner kills everything and takes no more work.
    watched_mounts: Sequence[str] = ()
    # The workspace's path on the host, if the sandbox has it as a link, or else as a second mount.
    workspace_link: str | None = None
    workspace_mount: str | None = None
    # The sandbox's own folders, and the operator's mounts, that it should be able to write in.
    writable: Sequence[str] = ()
    writable_mounts: Sequence[str] = ()
    # The container enforces these four. The runner stands in for it if it ignores the first two.
    memory_mb: int | None = None
    processes: int | None = None
    scratch_mb: int | None = None
    cpus: float | None = None
    # The runner exits when no gateway has sent anything for this long.
    orphan_timeout_s: float = 900

    def as_request(self) -> JsonObject:
        return {
            "op": "configure",
            "env": dict(self.env),
            "home": SANDBOX_HOME,
            "files": {
                f"{SANDBOX_FILES_DIR}/{name}": b64encode(content).decode()
                for name, content in self.files.items()
            },
            "read_denied": _as_json(self.read_denied),
            "secrets": _as_json(self.secrets),
            "unsearched": {
                tool: {"denied": _as_json(paths.denied), "asked": _as_json(paths.asked)}
                for tool, paths in self.unsearched.items()
            },
            "trial_writable": list(self.trial_writable),
            "trial_unreadable": _as_json(self.trial_unreadable),
            "watched_mounts": list(self.watched_mounts),
            "workspace_link": self.workspace_link,
            "workspace_mount": self.workspace_mount,
            "limits": self._limits(),
            "orphan_timeout_s": self.orphan_timeout_s,
            "proxy_port": PROXY_PORT,
        }

    def as_checkup(self) -> JsonObject:
        folders = {"folders": list(self.writable), "mounts": list(self.writable_mounts)}
        return {"op": "checkup", **folders, "limits": self._limits()}

    def _limits(self) -> JsonObject:
        names = ("memory_mb", "processes", "scratch_mb", "cpus")
        return {name: getattr(self, name) for name in names}


def _as_json(patterns: Sequence[PathPattern]) -> list[JsonObject]:
    return [pattern._asdict() for pattern in patterns]
