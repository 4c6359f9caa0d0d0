"""A command's argument, expanded as far as is possible without running it, and its quoting."""

import glob
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile
from typing import NamedTuple

# Stands for a space inside an argument, in the text that allow rules match. It is unambiguous
# because no command can contain a NUL.
INNER_SPACE = "\0"

_REGEX_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")
_PLAIN = re.compile(r"[\w@%+=:,./^-]+")


class Kind(Enum):
    LITERAL = auto()
    WILDCARD = auto()
    NUMBER = auto()
    # The path of a process substitution, or of a file that `find` found: never an option.
    PATH = auto()
    UNKNOWN = auto()
    # Unknown, and split into any number of arguments.
    WORDS = auto()


class Piece(NamedTuple):
    kind: Kind
    # The value of a literal, and the source of anything else.
    text: str


@dataclass(frozen=True, slots=True)
class Argument:
    source: str
    pieces: tuple[Piece, ...]
    text: str
    known: bool

    @classmethod
    def of(cls, source: str, pieces: Iterable[Piece]) -> "Argument":
        pieces = tuple(pieces)
        known = all(piece.kind is Kind.LITERAL for piece in pieces)
        return cls(source, pieces, "".join(piece.text for piece in pieces), known)

    @classmethod
    def literal(cls, text: str, source: str | None = None) -> "Argument":
        return cls(source or quote(text), (Piece(Kind.LITERAL, text),), text, True)

    def has(self, *kinds: Kind) -> bool:
        return not self.known and any(piece.kind in kinds for piece in self.pieces)

    def after(self, length: int) -> "Argument":
        """What follows the first `length` characters, which must lie within `head`."""
        pieces = []
        for kind, text in self.pieces:
            if length < len(text):
                pieces.append(Piece(kind, text[length:]))
            length = max(length - len(text), 0)
        return Argument.of(self.source, pieces)

    @property
    def head(self) -> str:
        """The literal text before the first unknown piece."""
        head = ""
        for kind, text in self.pieces:
            if kind is not Kind.LITERAL:
                break
            head += text
        return head

    @property
    def tail(self) -> str:
        """The literal text after the last unknown piece."""
        known = takewhile(lambda piece: piece.kind is Kind.LITERAL, reversed(self.pieces))
        return "".join(reversed([piece.text for piece in known]))

    @property
    def splits(self) -> bool:
        """Whether bash may split it at spaces, as it does an unquoted `$f` in `for f in *`."""
        return self.has(Kind.WORDS) or (self.spreads and bool(_VARIABLE.fullmatch(self.source)))

    @property
    def several(self) -> bool:
        """Like `spreads`, but false for `"$f"` in `for f in *`, which is one file at a time."""
        one_file = self.source[:1] == '"' and _VARIABLE.fullmatch(self.source[1:-1])
        return self.splits or (self.spreads and not one_file)

    @property
    def spreads(self) -> bool:
        """Whether it may become several arguments."""
        return self.has(Kind.WILDCARD, Kind.WORDS)

    @property
    def may_be_any_option(self) -> bool:
        if self.known:
            return False
        if self.has(Kind.WORDS):
            return True
        if head := self.head:
            return head[0] == "-" and not (head[:2] == "--" and "=" in head)
        first = next(piece for piece in self.pieces if piece.text)
        return first.kind is not Kind.PATH and self.has(Kind.UNKNOWN, Kind.WILDCARD)

    @property
    def sample(self) -> str | None:
        """The text with `1` in place of each unknown number, or None if more is unknown."""
        if self.has(Kind.WILDCARD, Kind.PATH, Kind.UNKNOWN, Kind.WORDS):
            return None
        return "".join("1" if kind is Kind.NUMBER else text for kind, text in self.pieces)

    @property
    def pattern(self) -> str | None:
        """For Python's `glob`, if only wildcards and numbers are unknown."""
        if self.has(Kind.PATH, Kind.UNKNOWN, Kind.WORDS):
            return None
        return "".join(map(_glob, self.pieces))

    @property
    def canonical(self) -> str:
        """The argument as shell text in a standard quoting. Different arguments never share it."""
        if self.known:
            return quote(self.text)
        return "".join(_canonical(piece) for piece in self.pieces if piece.text)

    @property
    def regex(self) -> str:
        """Matches whatever the argument can become."""
        return "".join(_REGEXES.get(kind) or escape(text) for kind, text in self.pieces)


_VARIABLE = re.compile(r"\$\w+|\$\{\w+\}")
_REGEXES = {
    Kind.WILDCARD: "[^/]*",
    Kind.NUMBER: "-?[0-9]*",
    Kind.PATH: ".*",
    Kind.UNKNOWN: ".*",
    Kind.WORDS: ".*",
}


def _glob(piece: Piece) -> str:
    if piece.kind is Kind.LITERAL:
        return glob.escape(piece.text)
    if piece.kind is Kind.NUMBER:
        return "[0-9]*"
    # Python knows neither `[^a]` nor `[[:alpha:]]`; any one character is a safe superset.
    return "?" if piece.text.startswith(("[^", "[[")) else piece.text


def _canonical(piece: Piece) -> str:
    if piece.kind is Kind.LITERAL:
        return quote(piece.text)
    text = re.sub(r"^\$(\w+)$", r"${\1}", piece.text)
    return f'"{text}"' if piece.kind is Kind.UNKNOWN else text


def escape(text: str) -> str:
    """Like `re.escape`, whose output RE2 does not always accept."""
    return _REGEX_SPECIAL.sub(r"\\\g<0>", text)


def wildcards(pattern: str, star: str = ".*") -> str:
    return star.join(map(escape, pattern.split("*")))


def is_plain(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text))


def quote(text: str) -> str:
    """Quotes a literal word in the standard way, so that rules and commands compare equal."""
    return text if is_plain(text) else "'" + text.replace("'", "'\\''") + "'"
