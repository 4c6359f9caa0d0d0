"""What keeps a sandbox from confining a trial. No I/O."""

from collections.abc import Collection

from gateway.core.boundary import BoundaryRules
from gateway.core.path_pattern import PathPattern
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.mounts.rules import overlaps, within

# The first version of Landlock that can keep a file from being truncated.
LANDLOCK_FOR_TRIALS = 3


def why_no_trials(
    config: SandboxConfig, rules: BoundaryRules | None, kernel: bool, *, staged: bool = False
) -> str | None:
    """`kernel` says whether the kernel has what a trial needs. `staged` makes mounts read-only."""
    if not kernel:
        return (
            "A trial needs Linux 6.2 or later on x86-64 or ARM64, with Landlock on, and a "
            "container runtime that passes Landlock and seccomp through."
        )
    for mount in config.mounts:
        if not (mount.read_only or staged):
            return f"A trial could change the writable mount {mount.target} for good."
        asked = rules and any(overlaps(each, mount.target) for each in rules.read_asked)
        if asked or (rules and "reads" in rules.rego_judges):
            return f"A trial could read files in the mount {mount.target} that need approval."
    return None


def asked_outside(copied: Collection[str], rules: BoundaryRules) -> tuple[PathPattern, ...]:
    """The ask rules for reading that may cover a file which is not in the copy."""
    return tuple(
        each for each in rules.read_asked if not any(within(each.root, top) for top in copied)
    )
