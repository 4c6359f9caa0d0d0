"""Redacts a secret from a server's response."""

import base64
import json
from collections.abc import AsyncIterator, Iterable
from urllib.parse import quote, quote_plus

# A shorter string occurs in ordinary downloads by chance, and redacting it would corrupt them.
_MIN_ENCODED_LENGTH = 8


class Scrubber:
    """Replaces each byte of a secret with `*`, so the response's lengths and offsets stay valid."""

    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
        self._needles = sorted(spellings, key=len, reverse=True)

    def scrub(self, data: bytes) -> bytes:
        for needle in self._needles:
            data = data.replace(needle, b"*" * len(needle))
        return data

    async def scrub_stream(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Redacts a stream, in which a secret may be split between chunks.

        The end of an unfinished line is held back until the next chunk. Complete lines are not: no
        secret spans lines, and a streamed event ends with a line break, so it is not delayed.

        The amount held back does not depend on whether it resembles the secret. The sandbox sees
        where chunks end, so it could otherwise guess the secret a byte at a time, using any page
        whose ending it controls.
        """
        held = b""
        async for chunk in chunks:
            data = self.scrub(held + chunk)
            earliest = max(len(data) - len(self._needles[0]) + 1, 0)
            cut = max(earliest, data.rfind(b"\n", earliest) + 1, data.rfind(b"\r", earliest) + 1)
            held = data[cut:]
            yield data[:cut]
        yield held


def _spellings(secret: str) -> set[bytes]:
    """The secret in the encodings that error pages, JSON bodies and redirects commonly use."""
    in_json = json.dumps(secret)[1:-1]
    texts = (in_json, in_json.replace("/", r"\/"), quote(secret), quote_plus(secret))
    encoded = {text.encode() for text in texts}
    raw = secret.encode()
    for offset in range(3):
        # Base64 at each alignment, keeping only the characters that nearby bytes do not affect.
        whole = base64.b64encode(bytes(offset) + raw)
        encoded.add(whole[(offset * 4 + 2) // 3 : (offset + len(raw)) * 4 // 3])
    return {raw} | {spelling for spelling in encoded if len(spelling) >= _MIN_ENCODED_LENGTH}
