from gateway.core.values import Frozen


class ContextPart(Frozen):
    name: str
    text: str
    characters: int


class SessionContext(Frozen):
    mode: str
    text: str
    parts: list[ContextPart]
