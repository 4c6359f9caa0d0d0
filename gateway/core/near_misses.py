"""What a mistyped name was meant to be."""

import difflib
import re
from collections.abc import Iterable


def closest(word: str, choices: Iterable[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(word, choices, n=1, cutoff=cutoff)), None)


def near_miss(word: str, choices: Iterable[str], cutoff: float) -> str | None:
    """Like `closest`, but letter case and punctuation do not count."""
    by_letters = {letters(choice): choice for choice in choices}
    return by_letters.get(closest(letters(word), by_letters, cutoff) or "")


def letters(word: str) -> str:
    return re.sub(r"[\W_]", "", word.lower())
