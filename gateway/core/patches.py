"""The syntax of a patch in git's format: its file names, its sections and its lines. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gateway.core.text import hidden_in

LineKind = Literal["header", "hunk", "added", "removed", "context", "note"]

_ESCAPES = {'"': '\\"', "\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_UNESCAPED = {escape.encode(): each.encode() for each, escape in _ESCAPES.items()}
# Git leaves these bare, but a reader could not tell where such a name ends.
_AMBIGUOUS = re.compile(r"^ | $|  | [ab]/|: | -> ")
_OPENS = "diff --git "
_IN_HUNK: dict[str, LineKind] = {"+": "added", "-": "removed"}


@dataclass(frozen=True, slots=True)
class FilePatch:
    """The section of a diff that is about one file. The paths differ if it was renamed."""

    old_path: str
    path: str
    text: str


def quoted(name: str) -> str:
    """In C's quotes if it is odd, so that it is one line and can pass for nothing else."""
    odd = hidden_in(name) | {each for each in '"\\' if each in name}
    if not odd and not _AMBIGUOUS.search(name):
        return name
    spelt = {ord(each): _ESCAPES.get(each) or _octal(each) for each in odd}
    return f'"{name.translate(spelt)}"'


def split_patch(diff: str) -> tuple[str, list[FilePatch]]:
    """The notes that come before the first file, and each file's section."""
    notes, *sections = re.split(f"(?m)^(?={_OPENS})", diff)
    return notes, [FilePatch(*_paths(text), text) for text in sections]


def classified(diff: str) -> Iterator[tuple[LineKind, str]]:
    """Inside a hunk, `+++` is a line of the file and not a header."""
    in_hunks = False
    for line in diff.removesuffix("\n").split("\n") if diff else ():
        if line.startswith(("\\", "#")):
            yield "note", line
        elif line.startswith(("@@", _OPENS)):
            in_hunks = line.startswith("@@")
            yield "hunk" if in_hunks else "header", line
        else:
            yield _IN_HUNK.get(line[:1], "context") if in_hunks else "header", line


def _paths(section: str) -> tuple[str, str]:
    if renamed := re.search("\nrename from (.*)\nrename to (.*)", section):
        return _unquoted(renamed[1]), _unquoted(renamed[2])
    both = section.partition("\n")[0].removeprefix(_OPENS)
    path = _unquoted(both[: len(both) // 2]).removeprefix("a/")
    return path, path


def _unquoted(name: str) -> str:
    """The name as `Change.path` has it."""
    if not name.startswith('"'):
        return name
    raw = re.sub(
        rb'\\(?:[0-3][0-7]{2}|["\\tnr])',
        lambda escape: _UNESCAPED.get(escape[0]) or bytes([int(escape[0][1:], 8)]),
        name[1:-1].encode(),
    )
    return raw.decode(errors="backslashreplace")


def _octal(character: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))
