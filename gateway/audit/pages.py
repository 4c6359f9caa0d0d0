"""What a query of the audit log returns. No I/O."""

import json
from datetime import datetime

from pydantic import Field

from gateway.audit.chain import RecordedEvent, to_json
from gateway.core.changes import ChangeKind
from gateway.core.effects import EffectsState
from gateway.core.values import Frozen, Page


class PathChange(Frozen):
    timestamp: datetime
    path: str
    kind: ChangeKind
    before: str | None = Field(description="The SHA-256 of what the path held.")
    after: str | None
    workspace: str | None
    principal: str | None
    session_id: str | None
    call_id: str | None
    change_set: str
    state: EffectsState
    approved_by: str | None = Field(description="The person, if it took one.")
    basis: str = Field(description="Who or what allowed it, or why it did not land.")


class AuditPage(Page[RecordedEvent]):
    changes: list[PathChange] = Field([], description="With `path`: the changes that match it.")


class EventPage(Page[str]):
    """An `AuditPage` whose events are still the lines that were signed."""

    changes: list[PathChange] | None = None

    def as_json(self) -> str:
        """The lines go in unparsed, so each can still be checked against its MAC."""
        text = f'{{"items":[{",".join(self.items)}],"next":{json.dumps(self.next)}'
        if self.changes is not None:
            changes = (to_json(each.model_dump()) for each in self.changes)
            text += f',"changes":[{",".join(changes)}]'
        return text + "}"
