"""What the opener of a session asked for."""

from dataclasses import dataclass

from gateway.core.errors import Conflict
from gateway.core.sessions import Mode, Session
from gateway.core.values import JsonObject


@dataclass(frozen=True, slots=True)
class Wish:
    workspace: str | None = None
    mode: Mode | None = None
    settings: JsonObject | None = None
    profile: str | None = None
    name: str | None = None

    def require_met_by(self, session: Session) -> None:
        """An open session of this name stands in only if it is no looser than the one wished."""
        differs = {
            "workspace": self.workspace not in (None, session.workspace.name),
            "mode": self.mode is not None and session.mode.is_wider_than(self.mode),
            "settings": self.settings not in (None, session.settings),
            "profile": self.profile not in (None, session.profile),
        }
        if field := next((name for name, different in differs.items() if different), None):
            raise Conflict(
                f"The open session of this name, {session.id}, differs in its {field}. "
                "End it, or choose another name.",
                field=field,
            )
