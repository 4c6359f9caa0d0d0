"""File names as git writes them in a patch. No I/O."""

import re

from gateway.core.text import hidden_in

_ESCAPES = {'"': '\\"', "\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
# Git leaves these bare, but a reader could not tell where such a name ends.
_AMBIGUOUS = re.compile(r"^ | $|  | [ab]/|: | -> ")


def quoted(name: str) -> str:
    """In C's quotes if it is odd, so that it is one line and can pass for nothing else."""
    odd = hidden_in(name) | {each for each in '"\\' if each in name}
    if not odd and not _AMBIGUOUS.search(name):
        return name
    spelt = {ord(each): _ESCAPES.get(each) or _octal(each) for each in odd}
    return f'"{name.translate(spelt)}"'


def _octal(character: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))
