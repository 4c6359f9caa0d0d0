"""A change set's row, and the stored form of the set itself. No I/O."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from gateway.core.changes import Bases, ChangeSet, Snapshot
from gateway.core.errors import Conflict
from gateway.core.sessions import WORKSPACE_ROOT, Session, Workspace
from gateway.core.values import new_id, next_moment, now
from gateway.sessions.changes.events import ChangeActor
from gateway.store.database import AnyRow

# `applying` is the journal's entry: the base may hold all of the set, some of it, or none.
SetState = Literal["pending", "applying", "applied", "discarded", "undone"]
# What an approver makes of staged work.
Outcome = Literal["applied", "discarded"]
Staging = Literal["staged"] | Outcome
ID_PREFIX = "chg"
_FORMAT = 1


@dataclass(frozen=True, slots=True)
class Progress:
    """How much of a set on a stage has been applied or discarded."""

    staging: Staging
    # While it is `staged`: what became of some of its paths.
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class StoredSnapshot:
    """All that is needed to judge a set again and to apply it. Stored, so a field may only be
    added with a default.
    """

    changes: ChangeSet
    # The workspace's own folder is not among them, since the state directory can move.
    other_bases: Mapping[str, str] = field(default_factory=dict)
    over_hidden: tuple[str, ...] = ()
    checked_out: tuple[str, ...] = ()
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    concerns: tuple[str, ...] = ()
    # For an apply or a discard of staged work: where each of those sets stands once this lands.
    progress: Mapping[str, Progress] = field(default_factory=dict)

    @classmethod
    def of(cls, snapshot: Snapshot) -> "StoredSnapshot":
        others = {at: str(folder) for at, folder in snapshot.bases.items() if at != WORKSPACE_ROOT}
        return cls(
            snapshot.changes,
            others,
            tuple(sorted(snapshot.over_hidden)),
            tuple(sorted(snapshot.checked_out)),
            dict(snapshot.aliases),
            snapshot.concerns,
        )

    def bases(self, workspace_base: Path) -> Bases:
        others = {at: Path(folder) for at, folder in self.other_bases.items()}
        return {WORKSPACE_ROOT: workspace_base, **others}

    def snapshot(self, workspace_base: Path) -> Snapshot:
        return Snapshot(
            self.changes,
            self.bases(workspace_base),
            over_hidden=frozenset(self.over_hidden),
            checked_out=frozenset(self.checked_out),
            aliases=self.aliases,
            concerns=self.concerns,
        )

    def encode(self) -> str:
        """ASCII, since a name that is not UTF-8 holds surrogates, which no database takes."""
        document = {"format": _FORMAT, **_STORED.dump_python(self)}
        return json.dumps(document, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> "StoredSnapshot":
        document = json.loads(text)
        if document.pop("format") != _FORMAT:
            raise Conflict("A newer release of Callgate stored these changes. Upgrade this one.")
        return _STORED.validate_python(document)


_STORED = TypeAdapter(StoredSnapshot)


@dataclass(frozen=True, slots=True)
class Origin:
    """Who made a set of changes."""

    # Its principal is the author.
    session: Session
    call_id: str | None = None
    transfer_id: str | None = None
    # No call waits for the outcome, so the model hears of it on a later result.
    background: bool = False


@dataclass(frozen=True, slots=True)
class ChangeRecord:
    id: str
    principal: str
    session_id: str
    workspace: Workspace
    state: SetState
    # None once it has expired.
    stored: StoredSnapshot | None
    created_at: datetime
    call_id: str | None = None
    transfer_id: str | None = None
    background: bool = False
    approval_id: str | None = None
    # Who approved it, or who asked for the undo.
    decided_by: str | None = None
    # Set for an undo: the state that each earlier set takes when this one lands.
    marks: Mapping[str, SetState] | None = None
    # When applying began. Sets landed in this order.
    applied_at: datetime | None = None
    # These three are as the table describes them.
    staging: Staging | None = None
    reviewed: str | None = None
    review: Outcome | None = None

    @classmethod
    def new(cls, origin: Origin, snapshot: Snapshot, state: SetState) -> "ChangeRecord":
        """The set gets its id here, so that ids sort in the order of the rows."""
        session, set_id = origin.session, new_id(ID_PREFIX)
        snapshot = replace(snapshot, changes=replace(snapshot.changes, id=set_id))
        staging: Staging = "staged" if snapshot.changes else "discarded"
        return cls(
            set_id,
            session.principal,
            session.id,
            session.destination,
            state,
            StoredSnapshot.of(snapshot),
            now(),
            origin.call_id,
            origin.transfer_id,
            origin.background,
            applied_at=next_moment() if state == "applying" else None,
            staging=staging if session.staged else None,
        )

    @classmethod
    def from_row(cls, row: AnyRow) -> "ChangeRecord":
        """Slow for a large set."""
        stage = row.session_id if row.staging else None
        read: dict[str, Any] = {
            "workspace": workspace_in(row, stage),
            "stored": row.stored and StoredSnapshot.decode(row.stored),
        }
        return cls(**{name: getattr(row, name) for name in cls.__dataclass_fields__} | read)

    @property
    def kept(self) -> StoredSnapshot:
        if self.stored is None:
            raise Conflict(
                f"The changes of {self.call_id or self.id} are no longer kept: they passed "
                "undo.retention_s or undo.max_mb, or their workspace was deleted."
            )
        return self.stored

    @property
    def changes(self) -> ChangeSet:
        return self.kept.changes

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        return json.loads(self.reviewed) if self.reviewed else {}

    @property
    def actor(self) -> ChangeActor:
        place = self.workspace
        return ChangeActor(place.tenant, self.principal, self.session_id, self.call_id, place.name)

    def bases(self, base_of: Callable[[Workspace], Path]) -> Bases:
        return self.kept.bases(base_of(self.workspace))


def workspace_in(row: AnyRow, stage: str | None = None) -> Workspace:
    host_path = Path(row.host_path) if row.host_path else None
    return Workspace(row.workspace, row.tenant, host_path, row.fresh, stage)
