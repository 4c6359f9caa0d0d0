"""The syntax tree for the subset of bash that can be analysed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple


class Text(NamedTuple):
    value: str
    quoted: bool


@dataclass(slots=True)
class Expansion:
    """Anything that begins with `$` or a backtick, a process substitution, or an array's list."""

    source: str = ""
    quoted: bool = False
    # The variable's name, if the expansion is a plain `$name` or `${name}`.
    variable: str | None = None
    numeric: bool = False
    # `"$@"` gives many words although it is quoted.
    many: bool = False
    # A process substitution, which becomes the path of a pipe.
    pipe: bool = False
    script: Node | None = None
    # Words nested inside it. Bash expands both kinds, then evaluates those in `arithmetic`.
    words: list[Word] = field(default_factory=list)
    arithmetic: list[Word] = field(default_factory=list)
    # The variable that `${name:=value}` assigns.
    assigns: str | None = None


Part = Text | Expansion


class Word(NamedTuple):
    source: str
    parts: tuple[Part, ...]

    @property
    def bare(self) -> str | None:
        """The text, if none of it is quoted or expanded. Only such a word can be a keyword."""
        match self.parts:
            case (Text(value, False),):
                return value
        return None


@dataclass(slots=True)
class Redirect:
    # As written, with its descriptor: `2>>`.
    source: str
    operator: str
    target: Word
    # A here-document's text. The lexer fills it in when it reaches the end of the line.
    body: Word | None = None


@dataclass(slots=True)
class Simple:
    source: str
    words: list[Word]
    redirects: list[Redirect]


@dataclass(slots=True)
class Test:
    """`[[ … ]]`, `(( … ))`, or a word or pattern of `case`: it expands words and runs nothing."""

    words: list[Word]
    arithmetic: list[Word] = field(default_factory=list)


@dataclass(slots=True)
class Each:
    """The head of `for name in words`."""

    name: str
    words: list[Word]


@dataclass(slots=True)
class Sequence:
    items: list[Node]


@dataclass(slots=True)
class AndOr:
    first: Node
    rest: list[tuple[str, Node]]


@dataclass(slots=True)
class Pipeline:
    stages: list[Node]


@dataclass(slots=True)
class Subshell:
    body: Node


@dataclass(slots=True)
class Not:
    body: Node


@dataclass(slots=True)
class If:
    # Each condition with its body.
    branches: list[tuple[Node, Node]]
    otherwise: Node


@dataclass(slots=True)
class Case:
    arms: list[Node]


@dataclass(slots=True)
class Loop:
    head: Node
    body: Node


@dataclass(slots=True)
class Function:
    name: str
    body: Node


@dataclass(slots=True)
class Redirected:
    body: Node
    redirects: Simple


Leaf = Simple | Test | Each
Node = (
    Leaf | Sequence | AndOr | Pipeline | Subshell | Not | If | Case | Loop | Function | Redirected
)
