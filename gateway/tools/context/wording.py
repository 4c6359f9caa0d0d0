"""Describes a session's mode, mounts and network allowlist for a model. No I/O."""

from collections.abc import Mapping, Sequence

from gateway.core.boundary import Boundary
from gateway.core.sessions import WORKSPACE_ROOT, Mode
from gateway.core.text import shorten, visible

_LISTED = 30
_MODES = {
    Mode.PLAN: "You can only read. Once you have a plan, present it with ExitPlanMode.",
    Mode.DONT_ASK: "Reading and what a rule allows run at once. Anything else is denied.",
    Mode.DEFAULT: "Reading and what a rule allows run at once. Anything else waits for a person.",
    Mode.ACCEPT_EDITS: (
        "Reading, edits in the workspace and what a rule allows run at once. "
        "Anything else waits for a person."
    ),
    Mode.BYPASS_PERMISSIONS: "Calls run at once, unless a rule denies them or asks a person.",
}
_STAGED = (
    "This session is staged: changes to files need no approval, and reach the user only once a "
    "person applies them. You do not see the user's later edits. A mounted folder cannot be "
    "staged, so it is read-only."
)
_TRIALS = {
    Mode.DEFAULT: "changes files, needs the network or leaves a process running",
    Mode.ACCEPT_EDITS: "needs the network or leaves a process running",
}


def about_mode(mode: Mode, *, trials: bool, staged: bool = False) -> str:
    text = f"# Mode\nThe mode is {mode}. {_MODES[mode]}"
    # As far as waiting goes, staging makes the default mode accept edits.
    mode = Mode.ACCEPT_EDITS if staged and mode is Mode.DEFAULT else mode
    if trials and mode in _TRIALS:
        text += f" But a command is tried first, and waits only if it {_TRIALS[mode]}."
    return f"{text} {_STAGED}" if staged else text


def about_mounts(boundary: Boundary, others: Mapping[str, bool]) -> str:
    """`others` maps each additional mount's path to whether it is read-only."""
    writable = [path for path, read_only in others.items() if not read_only]
    read_only = [*boundary.read_only, *(path for path in others if path not in writable)]
    paths = {"Also mounted": writable, "Read-only": read_only, "Hidden by a rule": boundary.masked}
    return "\n".join(
        (
            f"# Files\nThe project is in {WORKSPACE_ROOT}. $HOME and /tmp are writable; the "
            "system's files are not.",
            *(f"{title}: {_listed(each)}" for title, each in paths.items() if each),
        )
    )


def about_hosts(boundary: Boundary, *, may_request: bool) -> str:
    hosts = f"only {_listed(boundary.hosts)}" if boundary.hosts else "no host"
    advice = " RequestNetwork asks a person to open one." if may_request else ""
    return f"# Network\nCommands can reach {hosts}.{advice}"


def _listed(names: Sequence[str]) -> str:
    """Escapes and truncates the names, since anyone who can write the workspace chooses them."""
    distinct = list(dict.fromkeys(names))
    shown = ", ".join(visible(shorten(name, 200)) for name in distinct[:_LISTED])
    return f"{shown} and {len(distinct) - _LISTED} more" if len(distinct) > _LISTED else shown
