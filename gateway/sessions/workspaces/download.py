"""Streams a download as a tar. The gateway writes the headers, so only allowed entries appear."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass

from gateway.core.workspaces import Listed, Transfer, Transferred
from gateway.sandboxes.archives.packing import END, comment, header, padding

CHUNK = 512 * 1024

# An entry's number, an offset in it, and a length.
Piece = tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class Download:
    summary: Transferred
    size: int
    chunks: AsyncIterator[bytes]


async def prepare(
    transfer: Transfer, entries: Sequence[tuple[int, Listed]], summary: Transferred
) -> Download:
    def measure() -> int:
        return sum(map(_length, _parts(entries, summary)))

    chunks = _chunks(transfer, _parts(entries, summary))
    return Download(summary, await asyncio.to_thread(measure), chunks)


def _parts(entries: Sequence[tuple[int, Listed]], summary: Transferred) -> Iterator[bytes | Piece]:
    # Some tar readers reject a comment header with no entry after it.
    if entries:
        yield comment(summary.model_dump_json())
    for number, entry in entries:
        yield header(entry)
        for offset in range(0, entry.size, CHUNK):
            yield number, offset, min(CHUNK, entry.size - offset)
        yield padding(entry.size)
    yield END


def _length(part: bytes | Piece) -> int:
    return len(part) if isinstance(part, bytes) else part[2]


async def _chunks(transfer: Transfer, parts: Iterator[bytes | Piece]) -> AsyncIterator[bytes]:
    batch, size = [], 0
    for part in parts:
        batch.append(part)
        size += _length(part)
        if size >= CHUNK:
            yield await _filled(transfer, batch)
            batch, size = [], 0
    yield await _filled(transfer, batch)


async def _filled(transfer: Transfer, batch: Sequence[bytes | Piece]) -> bytes:
    data = await transfer.read([part for part in batch if not isinstance(part, bytes)])
    filled, position = [], 0
    for part in batch:
        if isinstance(part, bytes):
            filled.append(part)
        else:
            filled.append(data[position : position + part[2]])
            position += part[2]
    return b"".join(filled)
