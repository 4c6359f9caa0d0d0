"""How much shell text is read, and the record of what could not be."""

from collections.abc import Iterator
from contextlib import contextmanager

from gateway.core.errors import InvalidInput

MAX_NESTING = 32
MAX_COMMANDS = 1_000
# Words, quotes and expansions, each time that they are visited. A quoted here-document is one.
MAX_STEPS = 30_000


class Unreadable(Exception):
    """The text is not shell, or not the kind that is understood. Reading cannot go on."""


class Reading:
    """What all the stages of reading one script share."""

    def __init__(self) -> None:
        self.doubts: list[str] = []
        self._steps = 0
        self._depth = 0

    def doubt(self, text: str, problem: str) -> None:
        """Makes the script opaque."""
        excerpt = text if len(text) <= 60 else f"{text[:59]}…"
        self.doubts.append(f"`{excerpt}` {problem}")

    def step(self, count: int = 1) -> None:
        self._steps += count
        if self._steps > MAX_STEPS:
            raise too_much(f"more than {MAX_STEPS:,} words, quotes and expansions")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        try:
            if self._depth > MAX_NESTING:
                raise too_much(f"more than {MAX_NESTING} levels of nesting")
            yield
        finally:
            self._depth -= 1


def too_much(what: str) -> InvalidInput:
    return InvalidInput("command", f"has {what}; split it up, or write it to a file and run that")
