"""Indexes patterns by a word that every match must contain, so Rego tries only a few of them.

A pattern with no such word, or only common ones, is indexed by a literal substring (a piece).
`policies/patterns.rego` reads the index.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gateway.core.fair_share import checkpoint
from gateway.core.path_pattern import FEW_PATTERNS, rarest_keys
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

    @property
    def pieces(self) -> tuple[str, ...]:
        """Texts that every match contains, the longest first."""
        found = dict.fromkeys(piece.strip("/") for piece in self.template.split(GAP))
        return tuple(sorted(filter(None, found), key=len, reverse=True))


def wildcard_pattern(text: str, wildcard: str) -> Pattern:
    """An unanchored pattern in which each run of `*` stands for the regex `wildcard`."""
    literals = re.split(r"\*+", text)
    return Pattern(wildcard.join(map(re.escape, literals)), GAP.join(literals))


def build_index(entries: Sequence[tuple[Pattern, JsonObject]]) -> JsonObject:
    """Each entry is a pattern and what Rego should report when it matches."""
    words = [set(_WHOLE_WORD.findall(pattern.template)) for pattern, _ in entries]
    word_counts = Counter(word for found in words for word in found)
    by_word: dict[str, list[JsonObject]] = {}
    others: list[tuple[tuple[str, ...], JsonObject]] = []
    for (pattern, citation), found in zip(entries, words, strict=True):
        checkpoint()
        entry = {"regex": pattern.regex, **citation}
        word = _rarest(found, word_counts)
        if word and word_counts[word] <= _MAX_PATTERNS_PER_WORD:
            by_word.setdefault(word, []).append(entry)
        else:
            others.append((pattern.pieces, entry))
    many = len(others) > FEW_PATTERNS
    if many:
        keys = rarest_keys(pieces for pieces, _ in others)
    else:
        counts = Counter(piece for pieces, _ in others for piece in pieces)
        keys = [_rarest(pieces, counts) for pieces, _ in others]
    by_piece: dict[str, list[JsonObject]] = {}
    for key, (_, entry) in zip(keys, others, strict=True):
        by_piece.setdefault(key, []).append(entry)
    index: JsonObject = {"by_word": by_word}
    if anything := by_piece.pop("", None):
        index["always"] = anything
    if by_piece:
        # Sorted, so that RE2 folds the alternatives into a tree.
        index["any_piece"] = "|".join(map(re.escape, sorted(by_piece)))
        index["by_piece"] = by_piece
        if many:
            index["piece_lengths"] = sorted(set(map(len, by_piece)))
    return index


def _rarest(choices: Collection[str], counts: Counter[str]) -> str:
    return min(choices, key=lambda choice: (counts[choice], -len(choice), choice), default="")
