"""The operator's files on the host, which a sandbox must not be able to change or read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gateway.core.sessions import WORKSPACE_ROOT, Workspace

# What `callgate init` writes in a project, beside the config.
WORKSPACE_SETTINGS = ".callgate/settings.json"
WORKSPACE_POLICIES = ".callgate/policies"
CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")


@dataclass(frozen=True, slots=True)
class OperatorFiles:
    """Every path is absolute."""

    state_dir: Path
    # Where the config is, or would be found at the next start.
    config_file: Path
    settings: tuple[Path, ...] = ()
    policies: Path | None = None
    # The shadow's settings and policies.
    shadow: tuple[Path, ...] = ()
    # Each profile's settings files, layered above `settings`.
    profile_settings: Mapping[str, tuple[Path, ...]] = field(default_factory=dict)
    # Host directories bound as workspaces, free of symlinks.
    workspaces: tuple[Path, ...] = ()
    # Where sandboxes, of any profile, have a host folder that they can write to directly.
    writable_mounts: tuple[str, ...] = ()
    # Those folders on the host.
    writable_sources: tuple[Path, ...] = ()
    # The host folders that sandboxes of any profile mount directly, writable or not.
    mounted: tuple[Path, ...] = ()
    # Where the operator's trust in config files is kept.
    trust_dir: Path | None = None
    # What the user's gateways share: each project's state, and programs that they all run.
    shared: tuple[Path, ...] = ()
    # For a shadow or a replay: the files that the candidate policy replaces. They must not be
    # loaded again as a workspace's own.
    replaced: tuple[Path, ...] = ()
    # For one session: where its user's and managed settings are looked for.
    user_settings: tuple[Path, ...] = ()

    @property
    def private(self) -> tuple[Path, ...]:
        """The paths to hide, in any sandbox that mounts a folder above them."""
        return (self.state_dir, *filter(None, [self.trust_dir]), *self.shared)

    @property
    def trusted(self) -> tuple[Path, ...]:
        """The paths to make read-only, in any sandbox that mounts a folder above them."""
        profiles = [path for paths in self.profile_settings.values() for path in paths]
        policies = [self.policies] if self.policies else []
        live = (*self.settings, *profiles, *policies, *self.user_settings)
        return (self.config_file, *live, *self.shadow, *self.replaced)


def sandbox_path(workspace: Workspace, host_path: Path) -> str | None:
    """Where a host path shows in the workspace's sandboxes, if it does."""
    if workspace.host_path is None or not host_path.is_relative_to(workspace.host_path):
        return None
    return str(WORKSPACE_ROOT / host_path.relative_to(workspace.host_path))
