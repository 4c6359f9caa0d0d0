"""The start of a large JSON value, which lists show in its place. Stored, so keep the marker."""

import re
from typing import Any

# A secret that straddles a cut can only be recognised from what follows. So a redacted text ends
# at the first length, and is searched up to the second.
REDACTED_CHARACTERS = 2000
KEPT_CHARACTERS = REDACTED_CHARACTERS + 4096
_MARKER = re.compile(r"…\[\+([0-9]{1,12}) characters\]")
_ALLOWANCE = 16_384
_ITEM_COST = 16
_LONGEST_KEY = 1000
# An object with no more keys than this, or a list with no more items, may need all to be valid.
_RECORD_KEYS = 50
_TUPLE_ITEMS = 4


def cut_record(record: dict[str, Any]) -> dict[str, Any]:
    """Shortens texts, lists and mappings, so that it still fits the model that it came from."""
    return {name: _cut(value, [_ALLOWANCE], shaped=True) for name, value in record.items()}


def cut_freely(value: Any) -> Any:
    """Small whatever its shape, since any item or key may be left out."""
    return _cut(value, [_ALLOWANCE], shaped=False)


def split_cut(text: str) -> tuple[str, int]:
    """What was kept of a text, and how many characters were not."""
    marker = _MARKER.fullmatch(text, KEPT_CHARACTERS)
    return (text[:KEPT_CHARACTERS], int(marker[1])) if marker else (text, 0)


def was_cut(text: str) -> bool:
    """Whether it ends as a cut text does, redacted or not. Only for wording: anyone can end so."""
    return text.endswith(" characters]")


def is_cut_of(part: Any, whole: Any) -> bool:
    match part, whole:
        case dict(), dict():
            return all(key in whole and is_cut_of(part[key], whole[key]) for key in part)
        case list(), list():
            return len(part) <= len(whole) and all(map(is_cut_of, part, whole))
        case str(), str():
            return part in (whole, _cut_text(whole))
    return type(part) is type(whole) and bool(part == whole)


def _cut_text(text: str) -> str:
    rest = len(text) - KEPT_CHARACTERS
    return f"{text[:KEPT_CHARACTERS]}…[+{rest} characters]" if rest > 0 else text


def _cut(value: Any, allowance: list[int], *, shaped: bool) -> Any:
    allowance[0] -= _ITEM_COST
    if isinstance(value, str):
        allowance[0] -= min(len(value), KEPT_CHARACTERS)
        return _cut_text(value)
    if isinstance(value, list):
        items: list[Any] = []
        for item in value:
            if allowance[0] <= 0 and not (shaped and len(value) <= _TUPLE_ITEMS):
                break
            items.append(_cut(item, allowance, shaped=shaped))
        return items
    if isinstance(value, dict):
        kept = {}
        for key, item in value.items():
            if allowance[0] <= 0 and not (shaped and len(value) <= _RECORD_KEYS):
                break
            allowance[0] -= len(key)
            if len(key) <= _LONGEST_KEY:
                kept[key] = _cut(item, allowance, shaped=shaped)
        return kept
    if isinstance(value, int):
        allowance[0] -= value.bit_length() // 3
    return value
