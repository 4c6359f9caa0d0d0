"""Decompresses a response body in pieces of bounded size."""

import zlib
from collections.abc import AsyncIterator, Iterable

from gateway.sandboxes.egress.errors import Unreachable
from gateway.sandboxes.egress.peer import tokens
from gateway.sandboxes.egress.streams import CHUNK_BYTES

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def is_compressed(headers: Iterable[tuple[bytes, bytes]]) -> bool:
    """Raises Unreachable for an encoding that `inflate` cannot decode, as none is requested."""
    codings = [coding for coding in tokens(headers, b"content-encoding") if coding != b"identity"]
    if codings not in ([], [b"gzip"], [b"x-gzip"], [b"deflate"]):
        raise Unreachable("the server compressed its answer in a way that was not asked for")
    return bool(codings)


async def inflate(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = None
    async for data in chunks:
        more = bool(data)
        while more:
            # One gzip stream may follow another.
            if inflater is None or inflater.eof:
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = inflater.decompress(data, CHUNK_BYTES)
            except zlib.error:
                raise Unreachable("the server's compressed answer is corrupt") from None
            yield piece
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            more = bool(data) or (len(piece) == CHUNK_BYTES and not inflater.eof)
    if inflater and not inflater.eof:
        raise Unreachable("the server's compressed answer was cut off")
