"""What a call changed, and the answers of the diff and undo routes."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Literal

from pydantic import Field

from gateway.core.changes import ChangeKind
from gateway.core.text import counted
from gateway.core.values import Frozen

EffectsState = Literal["applied", "pending", "discarded", "staged", "undone"]
Uncounted = Literal["binary", "too_large", "hidden", "not_kept", "not_compared"]
SummaryKind = ChangeKind | Literal["renamed"]
MAX_LISTED_CHANGES = 1000
# How many files or refs are listed where there is little room, as in a prompt.
FEW = 12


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
        parts = [counted(n, noun) for noun, n in counts.items() if n]
        return " and ".join(parts) or "git's state"


class Side(Frozen):
    """What a path holds before or after a change."""

    type: Literal["file", "link", "folder"]
    mode: str = Field(description="The permission bits, in octal.")
    size: int | None = Field(description="In bytes. Null for a hidden file.")


class FileSummary(Frozen):
    path: str
    kind: SummaryKind
    renamed_from: str | None = None
    added: int | None = Field(None, description="Lines. Null if they were not counted.")
    removed: int | None = None
    uncounted: Uncounted | None = Field(None, description="Why its lines were not counted.")
    in_diff: bool = Field(True, description="The diff shows all of this change.")
    before: Side | None = None
    after: Side | None = None


class ChangeSummary(Frozen):
    """The numbers cover every change, also where the lists or the diff are cut."""

    count: int = Field(0, description="How many files changed. A rename counts once.")
    kinds: Mapping[SummaryKind, int] = {}
    folders: Mapping[str, int] = Field({}, description="The top folders that hold most of them.")
    added: int = Field(0, description="Lines, in all files but the `uncounted` ones.")
    removed: int = 0
    uncounted: Mapping[Uncounted, int] = Field({}, description="How many files, by reason.")
    not_in_diff: int = Field(0, description="How many files the diff does not show in full.")
    files: tuple[FileSummary, ...] = Field((), description="Those that most need a look are first.")
    ref_count: int = 0
    refs: tuple[MovedRef, ...] = ()
    git_count: int = 0
    git: tuple[str, ...] = Field((), description="Other changes to repositories, such as config.")

    def first(self, limit: int) -> "ChangeSummary":
        cut = {"files": self.files[:limit], "refs": self.refs[:limit], "git": self.git[:limit]}
        return self.model_copy(update=cut)


class Diff(Frozen):
    changes: tuple[Change, ...]
    refs: tuple[MovedRef, ...] = ()
    diff: str = Field(description="A unified diff, in git's format.")
    truncated: bool = Field(False, description="`diff` leaves some of the changes out.")
    summary: ChangeSummary = ChangeSummary()

    def redacted(self, redact: Callable[[str], str]) -> "Diff":
        summary = self.summary.model_copy(update={"git": tuple(map(redact, self.summary.git))})
        return self.model_copy(update={"diff": redact(self.diff), "summary": summary})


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
    on_stage: bool = Field(False, description="A staged session made it, in its own stage.")
    applies_staged: bool = Field(False, description="It brought staged work to the workspace.")
    created_at: datetime
    effects: Effects


class CopyProgress(Frozen):
    """How far the first copy of a workspace into its sandbox has come."""

    files: int
    total_files: int
    bytes: int
    total_bytes: int
