"""Sandboxes started ahead, each for a session that does not exist yet."""

import json
from collections import deque
from dataclasses import dataclass, replace

from gateway.core.sessions import Session
from gateway.core.values import new_id


@dataclass(frozen=True, slots=True)
class SessionTemplate:
    """What a spare must share with a new session: mounts and labels are fixed at creation."""

    template: Session
    fresh_workspace: bool

    @property
    def key(self) -> tuple[object, ...]:
        session = self.template
        workspace = None if self.fresh_workspace else session.workspace
        settings = json.dumps(session.settings, sort_keys=True)
        return session.tenant, session.principal, workspace, session.mode, session.profile, settings

    def mint(self) -> Session:
        session = replace(self.template, id=new_id("ses"))
        if not self.fresh_workspace:
            return session
        name = session.workspace.name.replace(self.template.id, session.id)
        name = name if session.id in name else session.id
        return replace(session, workspace=replace(session.workspace, name=name))


class Pool:
    """Decides which spares to keep. No I/O."""

    def __init__(self, size: int) -> None:
        self.shape: SessionTemplate | None = None
        self.spares: deque[Session] = deque()
        self._size = size
        self._last_miss: tuple[object, ...] | None = None

    def take(self, wanted: SessionTemplate) -> Session | None:
        if self.shape and self.shape.key == wanted.key:
            self._last_miss = None
            return self.spares.popleft() if self.spares else None
        return None

    def should_become(self, wanted: SessionTemplate) -> bool:
        """One odd session does not empty the pool; two alike in a row do."""
        if self.shape and self.shape.key == wanted.key:
            return False
        repeated, self._last_miss = self._last_miss == wanted.key, wanted.key
        return self.shape is None or repeated

    def mint(self, room: int) -> list[Session]:
        """New spares, leaving as much room again for sessions of other shapes."""
        count = min(self._size - len(self.spares), room - self._size)
        minted = [self.shape.mint() for _ in range(count)] if self.shape else []
        self.spares.extend(minted)
        return minted
