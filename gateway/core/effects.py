"""What a call changed, and the answers of the diff and undo routes."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from gateway.core.changes import ChangeKind
from gateway.core.values import Frozen

EffectsState = Literal["applied", "pending", "discarded", "staged", "undone"]
MAX_LISTED_CHANGES = 1000


class Change(Frozen):
    path: str = Field(description="Relative to the workspace, or absolute if it is outside it.")
    kind: ChangeKind


class MovedRef(Frozen):
    name: str
    old: str | None
    new: str | None
    repository: str | None = Field(
        None,
        description="The repository's folder, unless it is the workspace's own.",
        exclude_if=lambda value: value is None,
    )


class Effects(Frozen):
    state: EffectsState
    count: int = Field(description="How many paths changed.")
    changes: tuple[Change, ...] = Field(description=f"The first {MAX_LISTED_CHANGES} of them.")
    refs: tuple[MovedRef, ...] = ()

    def extent(self) -> str:
        """Such as "2 files and 1 ref"."""
        counts = {"file": self.count, "ref": len(self.refs)}
        parts = [f"{n:,} {noun}{'' if n == 1 else 's'}" for noun, n in counts.items() if n]
        return " and ".join(parts) or "git's state"


class Diff(Frozen):
    changes: tuple[Change, ...]
    refs: tuple[MovedRef, ...] = ()
    diff: str = Field(description="A unified diff, in git's format.")
    truncated: bool = Field(False, description="`diff` leaves some of the changes out.")


class Undone(Frozen):
    id: str = Field(description="The undo's own id. Undo that to get the changes back.")
    effects: Effects | None = Field(description="What the undo changed; null if nothing.")
    skipped: tuple[str, ...] = Field((), description="What had changed since, and was left alone.")


class ChangeSetView(Frozen):
    id: str = Field(description="The diff and undo routes of a call take this id too.")
    session_id: str
    tenant: str
    principal: str
    call_id: str | None = Field(description="Null for an undo or an upload.")
    undoes: tuple[str, ...] = Field(description="For an undo: the change sets that it reverted.")
    created_at: datetime
    effects: Effects


class CopyProgress(Frozen):
    """How far the first copy of a workspace into its sandbox has come."""

    files: int
    total_files: int
    bytes: int
    total_bytes: int
