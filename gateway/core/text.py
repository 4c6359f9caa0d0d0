"""Untrusted text made safe to show."""

import unicodedata

# Controls, format characters (which include direction overrides), separators and surrogates.
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Co", "Zl", "Zp"})


def visible(text: str, *, keep: str = "") -> str:
    """Spells out each character that could drive a terminal or hide or reorder what is read."""
    if text.isprintable():
        return text
    return "".join(
        character.encode("unicode_escape").decode()
        if character not in keep and unicodedata.category(character) in _HIDDEN_CATEGORIES
        else character
        for character in text
    )


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
