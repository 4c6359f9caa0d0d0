"""Ranks tool definitions against a model's search query. No I/O."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from gateway.core.bounded import MB, memoized
from gateway.core.tools.call import ToolDefinition

_NAME_WEIGHT = 3
# Matches below this fraction of the best score are dropped, to save the model's context.
_WEAKEST = 0.6
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ing|ed|es|(?<!s)s|e|y)$")
_FILLER = frozenset({"a", "an", "the", "to", "of", "in", "for", "and", "or", "mcp", "select"})


def best_matches(
    query: str, candidates: Sequence[ToolDefinition], limit: int
) -> list[ToolDefinition]:
    """A query of tool names, such as `select:a,b`, returns those. Any other is ranked by BM25."""
    if named := _named(query, candidates):
        return named
    documents = [_terms(each.name, each.description, _fields(each)) for each in candidates]
    lengths = [document.total() for document in documents]
    scores = [0.0] * len(documents)
    for term in set(_words(query)):
        holders = [at for at, document in enumerate(documents) if term in document]
        rarity = math.log(1 + (len(documents) - len(holders) + 0.5) / (len(holders) + 0.5))
        usual_length = sum(lengths) / max(len(lengths), 1)
        for at in holders:
            count = documents[at][term]
            scores[at] += rarity * count / (count + 0.6 + 0.6 * lengths[at] / usual_length)
    floor = _WEAKEST * max(scores, default=0)
    ranked = sorted(range(len(scores)), key=lambda at: -scores[at])[:limit]
    return [candidates[at] for at in ranked if scores[at] > floor]


def _named(query: str, candidates: Sequence[ToolDefinition]) -> list[ToolDefinition]:
    names = set(re.split(r"[\s,]+", query.strip().removeprefix("select:").strip()))
    if not (query.startswith("select:") or all("_" in name or "-" in name for name in names)):
        return []
    return [each for each in candidates if {each.name, each.name.split("__", 2)[-1]} & names]


def _fields(definition: ToolDefinition) -> str:
    return " ".join(definition.fields)


@memoized(32 * MB)
def _terms(name: str, description: str, fields: str) -> Counter[str]:
    return Counter(_words(name) * _NAME_WEIGHT + _words(description) + _words(fields))


def _words(text: str) -> list[str]:
    words = map(str.lower, _WORD.findall(text))
    return [_ENDING.sub("", word) for word in words if word not in _FILLER]
