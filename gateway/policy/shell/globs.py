"""Which text of a rule a glob or a number plausibly spells.

Any glob could match a file whose name holds a rule's text: `*.py` may find `secret.py`. It counts
only where what is written beside the wildcard is part of that text, as in `secre?.py`.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gateway.policy.shell.arguments import Argument, Kind
from gateway.policy.shell.quoting import escape

ANYTHING = "(?s)^.*$"

# The letters beside a wildcard that must agree with the rule.
_AGREEING = 3
# Past either limit, the arguments are taken to spell anything.
_MAX_WORD = 200
_MAX_REGEX = 8_000
_SIMPLE_CLASS = re.compile(r"\[[A-Za-z0-9._]+\]|\[(?:a-z|A-Z|0-9)+\]")


class _Atom(NamedTuple):
    regex: str
    wild: bool = False
    # It narrows down which name is meant.
    telling: bool = False


def spelled_by(arguments: Iterable[Argument]) -> str:
    """A regex for those of a rule's `fragments` that one of the arguments may supply."""
    choices: list[str] = []
    size = 0
    for argument in {each.pieces: each for each in arguments if not each.known}.values():
        if argument.has(Kind.UNKNOWN, Kind.WORDS) or len(argument.text) > _MAX_WORD:
            return ANYTHING
        for choice in _choices(argument):
            choices.append(choice)
            size += len(choice)
            if size > _MAX_REGEX:
                return ANYTHING
    return f"(?s)^(?:{'|'.join(choices)})$"


def _choices(argument: Argument) -> Iterator[str]:
    if argument.has(Kind.PATH):
        # A file that `find` found is like a glob that can begin anywhere.
        yield " .*"
    atoms = list(_atoms(argument))
    cores = (
        core for position, atom in enumerate(atoms) if atom.wild for core in _cores(atoms, position)
    )
    for start, end in dict.fromkeys(cores):
        before = "".join(f"{atom.regex})?" for atom in atoms[:start])
        after = "".join(f"(?:{atom.regex}" for atom in atoms[end:])
        core = "".join(atom.regex for atom in atoms[start:end])
        yield "(?:" * start + before + core + after + ")?" * (len(atoms) - end)


def _cores(atoms: list[_Atom], position: int) -> Iterator[tuple[int, int]]:
    """The spans from a wildcard to the letters next to it, on either side."""
    for step in (-1, 1):
        at, told, reach = position, 0, position
        while 0 <= at < len(atoms) and told < _AGREEING:
            if atoms[at].telling:
                told, reach = told + 1, at
            elif told and not atoms[at].wild:
                break
            at += step
        if told:
            yield min(position, reach), max(position, reach) + 1


def _atoms(argument: Argument) -> Iterator[_Atom]:
    yield _Atom(" ")
    starts_name = True
    for kind, text in argument.pieces:
        if kind is Kind.LITERAL:
            for character in text:
                telling = character.isalnum() or (character == "." and starts_name)
                yield _Atom(escape(character), telling=telling)
                starts_name = character == "/"
            continue
        if kind is Kind.NUMBER:
            yield _Atom("[0-9]+", wild=True, telling=True)
        elif _SIMPLE_CLASS.fullmatch(text):
            yield _Atom(text, wild=True, telling=True)
        elif kind is Kind.WILDCARD and not text.startswith("*"):
            yield _Atom("[^/ ]", wild=True)
        else:
            # A wildcard does not match the dot that begins a hidden file's name.
            yield _Atom("(?:[^/ .][^/ ]*)?" if starts_name else "[^/ ]*", wild=True)
        starts_name = False
    yield _Atom(" ")
