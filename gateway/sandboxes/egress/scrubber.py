"""Blanks a secret out of what a server sends back."""

import base64
import json
from collections.abc import AsyncIterator, Iterable
from urllib.parse import quote, quote_plus

# Anything shorter turns up in ordinary downloads by chance, and blanking it would corrupt them.
_MIN_ENCODED_LENGTH = 8


class Scrubber:
    """Each byte becomes `*`, so lengths and offsets in the answer stay true."""

    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
        self._needles = sorted(spellings, key=len, reverse=True)

    def scrub(self, data: bytes) -> bytes:
        for needle in self._needles:
            data = data.replace(needle, b"*" * len(needle))
        return data

    async def scrub_stream(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Holds back the end of an unfinished line: no secret spans lines, and events end theirs.

        The sandbox sees where pieces are cut. Holding back only what could begin the secret would
        let it test guesses a byte at a time, on any page whose ending it controls.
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
    """The secret as error pages, JSON bodies and redirects commonly repeat it."""
    in_json = json.dumps(secret)[1:-1]
    texts = (in_json, in_json.replace("/", r"\/"), quote(secret), quote_plus(secret))
    encoded = {text.encode() for text in texts}
    raw = secret.encode()
    for offset in range(3):
        # Only the characters that do not depend on the bytes around the secret.
        whole = base64.b64encode(bytes(offset) + raw)
        encoded.add(whole[(offset * 4 + 2) // 3 : (offset + len(raw)) * 4 // 3])
    return {raw} | {spelling for spelling in encoded if len(spelling) >= _MIN_ENCODED_LENGTH}
