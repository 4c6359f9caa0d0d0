"""Indexes patterns by a word that every match must contain, so Rego tries only a few of them.

A pattern with no such word, or only common ones, is indexed by a literal substring (a piece).
`policies/rules.rego` reads the index.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.core.values import JsonObject

# Stands for a wildcard in a pattern's template. No rule may contain it.
GAP = "\0"
_WHOLE_WORD = re.compile(r"(?<![A-Za-z0-9\0])[A-Za-z0-9]+(?![A-Za-z0-9\0])")
# A word that more patterns share is too common to be a useful key.
_MAX_PATTERNS_PER_WORD = 8


@dataclass(frozen=True, slots=True)
class Pattern:
    """`template` is the literal text of `regex`, with a GAP for each wildcard."""

    regex: str
    template: str


def wildcard_pattern(text: str, wildcard: str) -> Pattern:
    """An unanchored pattern in which each run of `*` stands for the regex `wildcard`."""
    literals = re.split(r"\*+", text)
    return Pattern(wildcard.join(map(re.escape, literals)), GAP.join(literals))


def build_index(entries: Sequence[tuple[Pattern, JsonObject]]) -> JsonObject:
    """Each entry is a pattern and what Rego should report when it matches."""
    words = [set(_WHOLE_WORD.findall(pattern.template)) for pattern, _ in entries]
    word_counts = Counter(word for found in words for word in found)
    piece_counts = Counter(piece for pattern, _ in entries for piece in _pieces(pattern))
    by_word: dict[str, list[JsonObject]] = {}
    by_piece: dict[str, list[JsonObject]] = {}
    for (pattern, citation), found in zip(entries, words, strict=True):
        entry = {"regex": pattern.regex, **citation}
        word = _rarest(found, word_counts)
        if word and word_counts[word] <= _MAX_PATTERNS_PER_WORD:
            by_word.setdefault(word, []).append(entry)
        else:
            by_piece.setdefault(_rarest(_pieces(pattern), piece_counts), []).append(entry)
    index: JsonObject = {"by_word": by_word}
    if anything := by_piece.pop("", None):
        index["always"] = anything
    if by_piece:
        # Sorted, so that RE2 folds the alternatives into a tree.
        index["any_piece"] = "|".join(map(re.escape, sorted(by_piece)))
        index["by_piece"] = by_piece
    return index


def _pieces(pattern: Pattern) -> set[str]:
    return {piece.strip("/") for piece in pattern.template.split(GAP)} - {""}


def _rarest(choices: set[str], counts: Counter[str]) -> str:
    return min(choices, key=lambda choice: (counts[choice], -len(choice), choice), default="")
