"""What a runner is told when it starts. No I/O."""

import re

from gateway.core.network import SANDBOX_FILES_DIR, ConnectionHandler
from gateway.core.sessions import Session
from gateway.sandboxes.backends.volumes import MountTracker
from gateway.sandboxes.channel import RunnerSetup
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.mounts.tracker import MountSet

# At the system level, so that the repository's and the user's own settings still win.
_GIT_CONFIG = f"""\
[include]
\tpath = /etc/gitconfig
[core]
\texcludesFile = {SANDBOX_FILES_DIR}/git-excludes
[safe]
\tdirectory = *
""".encode()


def runner_setup(
    session: Session,
    config: SandboxConfig,
    tracker: MountTracker,
    mount_set: MountSet,
    connections: ConnectionHandler,
) -> RunnerSetup:
    user = tracker.base.user
    excludes = "".join(f"{line}\n" for line in mount_set.git_excludes)
    return RunnerSetup(
        env={
            "USER": user.name,
            "LOGNAME": user.name,
            "GIT_CONFIG_SYSTEM": f"{SANDBOX_FILES_DIR}/gitconfig",
            # The system's packages are read-only here, so pip can only install into the home.
            "PIP_BREAK_SYSTEM_PACKAGES": "1",
            **connections.sandbox_env(),
            **tracker.rules.env,
        },
        files={
            **connections.sandbox_files(),
            "gitconfig": _GIT_CONFIG,
            "git-excludes": excludes.encode(errors="replace"),
        },
        read_denied=tracker.rules.read_denied,
        secrets=tracker.rules.secrets,
        unsearched=tracker.rules.unsearched,
        watched_mounts=(*mount_set.masked, *mount_set.read_only),
        git_name=session.principal,
        git_email=_email(session.principal),
        memory_mb=config.memory_mb,
        processes=config.processes,
        scratch_mb=config.tmp_mb,
    )


def _email(principal: str) -> str:
    address = re.sub(r"[^\w.@+-]+", "-", principal)
    return address if "@" in address else f"{address}@callgate.invalid"
