"""What the model and the operator are told about the disk."""

from gateway.core.bounded import MB
from gateway.core.health import Finding
from gateway.sandboxes.disk.accounts import Account, Cause
from gateway.sandboxes.disk.levels import Level

_FIND = "`du -xh -d1 ~ /workspace /var/cache/callgate` shows where the space is"
SUSPECTED = "the disk is full, and its processes may have been holding deleted files open"
KEEPS_TOO_MUCH = (
    "The gateway's disk is nearly full (sandbox.min_free_mb), and this tenant's kept workspaces "
    "and undo history would hold more than is left. Delete workspaces, or ask the operator for "
    "space."
)


def reason(account: Account, cause: Cause) -> str:
    """It completes "The sandbox was stopped: "."""
    if cause == "limit":
        return f"the session went over its disk limit of {_limit(account)}"
    if cause == "files":
        return (
            "the disk is running out of inodes, and this session has made "
            f"{account.taken.files:,} files"
        )
    held = "held deleted files open" if cause == "hidden" else f"took {_mb(account.taken.bytes)}"
    return f"the disk is nearly full (sandbox.min_free_mb), and this session {held}"


def notice(account: Account, why: str, *, cleared: bool) -> str:
    stopped = f"The sandbox was stopped, and its background jobs ended: {why}."
    if cleared:
        return (
            f"{stopped} To free the space, $HOME, the caches and the changes that had not landed "
            "were deleted. All that had landed in the workspace is kept. Write less next time."
        )
    if not account.stopped:
        return f"{stopped} The workspace and $HOME are kept."
    return (
        f"{stopped} It now holds {_mb(account.size)}. Remove files before you write more "
        f"({_FIND}), or end the session. If it keeps the space and the space is needed, $HOME and "
        "the changes that have not landed are deleted."
    )


def would_pass_limit(account: Account) -> str:
    return (
        f"This would take the session over its disk limit of {_limit(account)}. "
        "Remove large files, or start a new session."
    )


def no_room(size: int) -> str:
    return (
        f"The gateway's disk is nearly full (sandbox.min_free_mb), and has no room for {_mb(size)} "
        "more for this tenant. Remove large files, end sessions, or ask the operator for space."
    )


def must_wait(wait_s: int) -> str:
    return (
        "This tenant's sessions have filled the disk several times, so it can start no sandbox "
        f"for {wait_s} s. Nothing ran."
    )


def finding(place: str, level: Level) -> Finding:
    left = f"{_mb(level.free.bytes)} free"
    if "files" in level.short:
        left += f" and {level.free.files:,} inodes"
    advice = "Free some space, end sessions, or delete kept workspaces."
    if level.full:
        message = f"The disk of {place} is full, with {left}. {advice}"
        return Finding(part="disk", level="failure", message=message)
    if level.short:
        message = (
            f"The disk of {place} is below its floor (sandbox.min_free_mb), with {left}, so "
            f"sessions that write much are stopped. {advice}"
        )
        return Finding(part="disk", level="warning", message=message)
    return Finding(part="disk", level="ok", message=f"The disk of {place} has {left}.")


def _limit(account: Account) -> str:
    return f"{_mb(account.limit)} (sandbox.disk_mb)"


def _mb(size: int) -> str:
    return f"{-(-size // MB):,} MB"
