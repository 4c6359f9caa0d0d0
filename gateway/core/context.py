"""What a loop should tell its model about a session."""

from pydantic import Field

from gateway.core.values import Frozen


class ContextPart(Frozen):
    name: str
    text: str
    characters: int


class SessionContext(Frozen):
    mode: str
    text: str = Field(description="All the parts, ready for a system prompt.")
    parts: list[ContextPart] = Field(description="A part with nothing to say is left out.")
