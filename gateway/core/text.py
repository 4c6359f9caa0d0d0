"""Untrusted text made safe to show."""

import re

# What ordinary prose holds: line breaks, other languages' spaces, and the styles of an emoji.
PROSE = "\n\t\u00a0\u2002\u2003\u2007\u2009\u200a\u202f\u3000\ufe0e\ufe0f"
# Python calls these printable, but they draw nothing: fillers, selectors, the blank Braille cell.
_INKLESS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef]"
)


def hidden_in(text: str, *, keep: str = "") -> set[str]:
    """The characters that could drive a terminal, or hide, pad or reorder what is read."""
    if text.isascii() and text.isprintable():
        return set()
    unusual = set(text).difference(keep)
    return {each for each in unusual if not each.isprintable() or _INKLESS.match(each)}


def visible(text: str, *, keep: str = "") -> str:
    """Spells out each hidden character."""
    hidden = hidden_in(text, keep=keep)
    spelt = {ord(each): each.encode("unicode_escape").decode() for each in hidden}
    return text.translate(spelt) if spelt else text


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def encodable(name: str) -> str:
    """A file name that JSON and databases can hold: a byte that is not UTF-8 becomes `\\xff`."""
    if name.isascii():
        return name
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
