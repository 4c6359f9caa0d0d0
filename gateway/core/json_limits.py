"""Limits how many values a JSON text may hold, before it is parsed.

Parsed, `{},` takes over twenty times its own size, so a limit on bytes alone protects nothing.
The parsers themselves limit nesting and the length of numbers.
"""

from typing import Any

MAX_VALUES = 100_000
# For what another program answers, such as a list of two thousand tools.
MAX_REPLY_VALUES = 250_000
# Of a request or a tool's input. Each unknown field would get an error of its own.
MAX_FIELDS = 100
# A value costs about as much to hold, parse and check as this many bytes of text.
VALUE_BYTES = 100
# Work on a value of this weight is quicker than a hop to a thread.
SMALL_WEIGHT = 64 * 1024
_SLICE = 64 * 1024


class ValueCounter:
    """Counts as the text arrives. It may count an empty list or object twice."""

    def __init__(self) -> None:
        self._marks = self._quotes = 0
        self._unfinished_escape = b""

    @property
    def count(self) -> int:
        # Each value has at most one key. Strings with no commas between them count too.
        return max(self._marks, self._quotes // 4)

    def feed(self, data: bytes) -> None:
        """Punctuation inside a string is not counted: a file or a table may be full of it."""
        data = (self._unfinished_escape + data).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._unfinished_escape = b"\\" if data.endswith(b"\\") else b""
        pieces = data.split(b'"')
        outside = b"".join(pieces[self._quotes % 2 :: 2])
        self._quotes += len(pieces) - 1
        self._marks += sum(map(outside.count, b",[{"))


def too_many_values(document: bytes | str, limit: int = MAX_VALUES) -> bool:
    if len(document) <= limit:
        return False
    counter = ValueCounter()
    for start in range(0, len(document), _SLICE):
        piece = document[start : start + _SLICE]
        counter.feed(piece.encode(errors="replace") if isinstance(piece, str) else piece)
        if counter.count > limit:
            return True
    return False


def weight_of(value: Any) -> int:
    """Roughly the memory that a JSON value takes."""
    weight, pending = 0, [value]
    for each in pending:
        if isinstance(each, str):
            # One wide character makes Python store all of them so, beside the UTF-8.
            weight += len(each) * (1 if each.isascii() else 5)
        elif isinstance(each, dict):
            pending += (*each, *each.values())
        elif isinstance(each, list):
            pending += each
    return weight + len(pending) * VALUE_BYTES
