"""Redacts secrets from audit events, logs and previews, and limits their size."""

import base64
import json
import math
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any
from urllib.parse import quote

from gateway.audit.secret_shapes import Span, names_a_secret, secret_spans
from gateway.core.bounded import MB, memoized
from gateway.core.cutting import REDACTED_CHARACTERS, split_cut
from gateway.core.events import Listing
from gateway.core.values import JsonObject

REDACTED = "[redacted]"
MAX_TEXT = 4096
MAX_ITEMS = 100
MAX_DEPTH = 8
# Each top-level field has its own allowance, so that a huge input cannot crowd out a verdict.
MAX_FIELD = 16_384

# Redacting a shorter value would also blank out ordinary words, which would reveal it.
_SHORTEST_SECRET = 6
# How far to read past a truncation point, to recognise a secret that begins before it.
_LOOKAHEAD = 4096
_SHORT_TEXT = 200
_ITEM_COST = 8
_CONTAINERS = (dict, list, tuple)
_DIGESTS = ("before", "after")

_names_a_secret = memoized(MB)(names_a_secret)


class Redactor:
    """May be used from any thread."""

    def __init__(self) -> None:
        self._known: frozenset[str] = frozenset()
        self.add()

    def add(self, *secrets: str) -> None:
        """Redacts these values from now on: plain, base64, JSON-escaped and URL-encoded."""
        self._known |= {
            spelling
            for secret in secrets
            if len(secret) >= _SHORTEST_SECRET
            for spelling in _spellings(secret)
        }
        self._lookahead = max([_LOOKAHEAD, *map(len, self._known)])
        # Cached, because most of an event is the same few names, verdicts and reasons.
        self._short: Callable[[str], str] = memoized(2 * MB)(self.text)

    def text(self, text: str, limit: int | None = None, omitted: int = 0) -> str:
        """Truncates to `limit` if given. A secret that straddles the cut is still redacted.

        `omitted` counts the characters that the text has lost already.
        """
        end = len(text) if limit is None else min(limit, len(text))
        window = text[: end + self._lookahead]
        pieces, position = [], 0
        for start, stop in sorted((*secret_spans(window), *self._known_spans(window))):
            if position <= start < end:
                pieces += [window[position:start], REDACTED]
            if start < end:
                position = max(position, stop)
        pieces.append(window[position:end])
        if (left_out := len(text) + omitted - max(position, end)) > 0:
            pieces.append(f"[+{left_out} characters]")
        # Many JSON readers refuse a lone surrogate.
        return "".join(pieces).encode(errors="replace").decode()

    def fields(self, fields: Mapping[str, Any]) -> JsonObject:
        """Redacted, size-limited JSON. Top-level keys are the gateway's own, so they are kept."""
        kept = dict(fields)
        for name, value in fields.items():
            if type(value) is str and len(value) <= _SHORT_TEXT:
                kept[name] = self._short(value)
            elif type(value) is Listing:
                kept[name] = self._listing(value)
            elif value is not None:
                kept[name] = self._value(value, [MAX_FIELD], 1)
        return kept

    def whole(self, value: Any) -> Any:
        """Redacts a JSON value without truncating it."""
        return self._throughout(value, self.text)

    def cut(self, value: Any) -> Any:
        """Redacts a value that `core.cutting` has cut, perhaps in the middle of a secret."""

        def redact(text: str) -> str:
            kept, omitted = split_cut(text)
            if not omitted:
                return self.text(text)
            # The ellipsis lets the start of a very long registered secret be recognised.
            return self.text(f"{kept}…", REDACTED_CHARACTERS, omitted - 1)

        return self._throughout(value, redact)

    def _throughout(self, value: Any, redact: Callable[[str], str]) -> Any:
        if isinstance(value, dict):
            return {
                self.text(name): REDACTED
                if isinstance(item, str) and _names_a_secret(name)
                else self._throughout(item, redact)
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self._throughout(item, redact) for item in value]
        return redact(value) if isinstance(value, str) else value

    def _listing(self, items: Listing) -> list[JsonObject]:
        # One search of all the text is much quicker than one for each item, and seldom finds any.
        texts = {text for item in items for name, text in item.items() if name not in _DIGESTS}
        joined = "\n".join(filter(None, texts))
        if self.text(joined) == joined:
            return items
        return [
            {
                name: text if text is None or name in _DIGESTS else self._listed(name, text)
                for name, text in item.items()
            }
            for item in items
        ]

    def _listed(self, name: str, text: str) -> str:
        redacted = self.text(text)
        if redacted == text or name != "path" or any(self._known_spans(text)):
            return redacted
        # Name by name, or a folder called `token=x` would hide every path inside it.
        return "/".join(map(self.text, text.split("/")))

    def _known_spans(self, text: str) -> Iterator[Span]:
        """Finds registered secrets, and prefixes of them that `shorten` left by truncating."""
        for secret in self._known:
            head = secret[:_SHORTEST_SECRET]
            start = text.find(head)
            while start >= 0:
                found = text[start : start + len(secret)]
                kept, cut, _ = found.partition("…")
                if found == secret:
                    yield start, start + len(secret)
                elif cut and secret.startswith(kept):
                    yield start, start + len(kept)
                start = text.find(head, start + 1)

    def _value(self, value: Any, allowance: list[int], depth: int) -> Any:
        if isinstance(value, str):
            value = self._short(value) if len(value) <= _SHORT_TEXT else self.text(value, MAX_TEXT)
            allowance[0] -= len(value)
            return value
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if not isinstance(value, _CONTAINERS):
            return self._value(str(value), allowance, depth)
        if depth > MAX_DEPTH:
            return "[too deep]"
        if isinstance(value, dict):
            return self._object(value, allowance, depth + 1)
        return self._array(value, allowance, depth + 1)

    def _object(self, value: dict[Any, Any], allowance: list[int], depth: int) -> JsonObject:
        kept = {}
        for name, item in islice(value.items(), MAX_ITEMS):
            if allowance[0] <= 0:
                break
            allowance[0] -= _ITEM_COST
            name = self._value(str(name), allowance, depth)
            secret = isinstance(item, str) and _names_a_secret(name)
            kept[name] = REDACTED if secret else self._value(item, allowance, depth)
        if len(kept) < len(value):
            kept["[more]"] = len(value) - len(kept)
        return kept

    def _array(self, value: list[Any] | tuple[Any], allowance: list[int], depth: int) -> list[Any]:
        kept = []
        for item in value[:MAX_ITEMS]:
            if allowance[0] <= 0:
                break
            allowance[0] -= _ITEM_COST
            kept.append(self._value(item, allowance, depth))
        if len(kept) < len(value):
            kept.append(f"[+{len(value) - len(kept)} items]")
        return kept


def _spellings(secret: str) -> tuple[str, ...]:
    raw = secret.encode(errors="replace")
    in_json = json.dumps(secret, ensure_ascii=False)[1:-1]
    return secret, in_json, quote(raw, safe=""), base64.b64encode(raw).decode().rstrip("=")
