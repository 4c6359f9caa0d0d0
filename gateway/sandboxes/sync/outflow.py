"""Asks for disk space before a copy's files are read, since the gateway will write them again."""

from collections.abc import Callable

# Space is asked for in at least this amount, so that most changes need not ask.
_BATCH_BYTES = 1 << 20


class Outflow:
    """Methods raise what `require_room` raises. A sparse file counts for its whole length."""

    def __init__(self) -> None:
        self._require_room: Callable[[int], None] = lambda size: None
        self._granted = _BATCH_BYTES
        self._has_asked = False

    def begin(self, require_room: Callable[[int], None]) -> None:
        self._require_room = require_room
        self._granted = min(self._granted, _BATCH_BYTES)

    def expect(self, size: int) -> None:
        """Asks for many files at once, so that none is written unless all fit."""
        if size > self._granted:
            self._require_room(wanted := max(size, _BATCH_BYTES))
            self._granted = wanted
        elif size and not self._has_asked:
            # Or one sandbox after another could each land a batch that nobody was asked about.
            self._require_room(0)
        self._has_asked |= size > 0

    def spend(self, size: int) -> None:
        self.expect(size)
        self._granted -= size
