"""Limits on the work of analysing one script, and the reasons why it is opaque."""

from collections.abc import Iterator
from contextlib import contextmanager

from gateway.core.errors import InvalidInput
from gateway.core.fair_share import checkpoint

MAX_NESTING = 32
MAX_COMMANDS = 1_000
# A step is one visit to a word, quote or expansion. A quoted here-document counts as one.
MAX_STEPS = 30_000


class Unreadable(Exception):
    """The text is invalid or uses unsupported syntax, so parsing cannot continue."""


class Reading:
    """State shared by all stages of analysing one script: work done so far, and opaque reasons."""

    def __init__(self) -> None:
        self.opaque_reasons: list[str] = []
        self._steps = 0
        self._depth = 0

    def mark_opaque(self, text: str, problem: str) -> None:
        """`problem` continues a sentence whose subject is `text`."""
        excerpt = text if len(text) <= 60 else f"{text[:59]}…"
        self.opaque_reasons.append(f"`{excerpt}` {problem}")

    def step(self, count: int = 1) -> None:
        checkpoint()
        self._steps += count
        if self._steps > MAX_STEPS:
            raise limit_error(f"more than {MAX_STEPS:,} words, quotes and expansions")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        try:
            if self._depth > MAX_NESTING:
                raise limit_error(f"more than {MAX_NESTING} levels of nesting")
            yield
        finally:
            self._depth -= 1


def limit_error(what: str) -> InvalidInput:
    return InvalidInput("command", f"has {what}; split it up, or write it to a file and run that")
