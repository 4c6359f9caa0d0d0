"""Spells a path as the operator's Rego would, for a disk that ignores case. No I/O.

Rego compares strings exactly, so `CodeOwners` would pass a rule about `CODEOWNERS`. Putting every
path in lower case would not mend that, and would break a rule that allows only `Sources/`. So each
piece of a path that the rules' own text holds in another spelling is given that spelling.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, combinations, islice
from typing import Any
from unicodedata import normalize

from gateway.core.path_pattern import composed, without_ignorables
from gateway.core.values import JsonObject
from gateway.policy.opa.lint.path_rules import PathRules

# Where the rules spell the same text in several ways, this many mixtures are tried.
_MOST_MIXTURES = 32
_KEY_LENGTH = 3
_CLASS = re.compile(r"\[[^\[\]]*\]")
# What a regex, a glob or a format puts between the pieces that it matches literally.
_BETWEEN = re.compile(r"\.[*+?]|\\[A-Za-z]|%[a-z]|\(\?[a-z]*:?|\{[\d,]+\}|[*+?^$|(){},\[\]]")
_ESCAPED = re.compile(r"\\(\W)")

# One for each character of the folded text, so that positions agree: `ß` is followed by nothing.
_Cells = tuple[str, ...]
_Place = tuple[int, _Cells]


class Respeller:
    def __init__(self, literals: Iterable[str] = ()) -> None:
        self._spellings: dict[str, set[_Cells]] = {}
        # For a class such as `[a-z]`: how to case a whole path that is folded.
        self._cases: set[Callable[[str], str]] = set()
        for literal in literals:
            classes = "".join(_CLASS.findall(literal))
            if ("a-z" in classes) != ("A-Z" in classes):
                self._cases.add(str.lower if "a-z" in classes else str.upper)
            # Brackets may be a class, or part of a name such as `[id]`.
            unbracketed = _CLASS.sub(lambda each: "*" if "-" in each[0] else each[0], literal)
            for piece in _BETWEEN.split(unbracketed):
                cells, key = _cells(_ESCAPED.sub(r"\1", piece).rstrip("\\"))
                if key != key.upper() or not key.isascii():
                    self._spellings.setdefault(key, set()).add(cells)
        self._starting: dict[str, list[str]] = {}
        for key in sorted(self._spellings, key=len, reverse=True):
            self._starting.setdefault(key[:_KEY_LENGTH], []).append(key)

    def __call__(self, path: str) -> list[str]:
        """Its other spellings that the rules could tell from it. Most paths have none."""
        cells, key = _cells(path)
        places = list(self._places(key))
        is_as_spelt = all(cells[at : at + len(text)] == text for at, text in places)
        if is_as_spelt and path.isascii() and not self._cases:
            return []
        forms = []
        for start in (cells, *(tuple(map(case, key)) for case in self._cases)):
            whole = _with(start, key, places)
            lost = sorted({text for at, text in places if whole[at : at + len(text)] != text})
            mixtures = chain.from_iterable(combinations(lost, n) for n in range(len(lost) + 1))
            for chosen in islice(mixtures, _MOST_MIXTURES):
                forms.append(_with(whole, key, [each for each in places if each[1] in chosen]))
        texts = dict.fromkeys(composed("".join(form)) for form in forms)
        return [text for text in texts if text != path]

    def _places(self, key: str) -> Iterator[_Place]:
        """A piece inside a longer one gives way to it, as `c` does to `Sources/Core/`."""
        reached = 0
        for at in range(len(key)):
            starts = (key[at : at + length] for length in range(_KEY_LENGTH, 0, -1))
            pieces = (each for start in starts for each in self._starting.get(start, ()))
            longest = next((each for each in pieces if key.startswith(each, at)), "")
            if longest and at + len(longest) > reached:
                reached = at + len(longest)
                yield from ((at, text) for text in sorted(self._spellings[longest]))


def respeller_for(rules: Iterable[PathRules], data: JsonObject) -> Respeller:
    literals, waiting = set[str](), list[Any]()
    for each in rules:
        literals |= each.literals
        for path in each.data_paths:
            value: Any = data
            for key in path[1:]:
                value = value.get(key) if isinstance(value, dict) else None
            waiting.append(value)
    while waiting:
        match waiting.pop():
            case str(text):
                literals.add(text)
            case dict(members):
                waiting += (*members, *members.values())
            case list(items):
                waiting += items
    return Respeller(literals)


def _cells(text: str) -> tuple[_Cells, str]:
    """Also the folded text, decomposed."""
    if text.isascii():
        return tuple(text), text.lower()
    plain = normalize("NFD", without_ignorables(text))
    cells = (cell for each in plain for cell in (each, *[""] * (len(each.casefold()) - 1)))
    return tuple(cells), plain.casefold()


def _with(cells: _Cells, key: str, places: Iterable[_Place]) -> _Cells:
    changed = list(cells)
    for at, text in places:
        # A character that it covers only in part, as `secret` does in `ßecret`, is taken apart.
        start, end = at, at + len(text)
        while not changed[start]:
            start -= 1
        while end < len(key) and not changed[end]:
            end += 1
        changed[start:end] = (*key[start:at], *text, *key[at + len(text) : end])
    return tuple(changed)
