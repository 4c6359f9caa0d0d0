"""The index as a file: its versions and its extensions. No I/O."""

import re
import struct
from collections.abc import Callable, Iterable

from dulwich.bitmap import EWAHBitmap

from gateway.sandboxes.git.errors import Malformed, TooLarge
from gateway.sandboxes.git.folders import MAX_FILE_BYTES
from gateway.sandboxes.git.index import EXTENDED, STAT_BYTES, Index, hasher, padded

_HEADER = struct.Struct(">4sII")
_MAX_ENTRIES = 2_000_000
_CACHED_TREE = re.compile(rb"([^\0]*)\0(-?\d+) (\d+)\n")


def parse_index(
    content: bytes | None, id_size: int, sibling: Callable[[str], bytes | None] = lambda name: None
) -> Index:
    """`sibling` reads another file of the git folder, as a split index needs."""
    if content is None:
        return Index(b"", 0, id_size)
    try:
        return _parse(content, id_size, sibling)
    except (ValueError, IndexError, struct.error):
        raise Malformed("its index is damaged") from None


def index_file(index: Index, *, compact: bool = False) -> bytes:
    """With `compact` it is in version 4. Extensions that git can do without are left out."""
    body = _compressed(index) if compact else memoryview(index.body)[: index.end]
    pieces = [_HEADER.pack(b"DIRC", 4 if compact else 3, index.size), body]
    if index.tree_cache:
        pieces += (b"TREE", len(index.tree_cache).to_bytes(4), index.tree_cache)
    if index.sparse:
        pieces.append(b"sdir\0\0\0\0")
    hashed = hasher(index.id_size)
    for piece in pieces:
        hashed.update(piece)
    return b"".join((*pieces, hashed.digest()))


def tree_cache_without(cache: bytes, paths: Iterable[bytes], id_size: int) -> bytes:
    """Marks as out of date each folder that holds one of `paths`."""
    stale = {b""}
    for path in paths:
        while path not in stale:
            stale.add(path)
            path = path.rpartition(b"/")[0]
    pieces, at, waiting = [], 0, [b""]
    while at < len(cache):
        if not (waiting and (node := _CACHED_TREE.match(cache, at))):
            return b""
        path, inside = waiting.pop() + node[1], int(node[3])
        end = node.end() + (0 if node[2].startswith(b"-") else id_size)
        pieces.append(b"%b\0-1 %d\n" % (node[1], inside) if path in stale else cache[at:end])
        waiting += [path + b"/" if path else b""] * min(inside, len(cache))
        at = end
    return b"".join(pieces)


def _parse(content: bytes, id_size: int, sibling: Callable[[str], bytes | None]) -> Index:
    signature, version, count = _HEADER.unpack_from(content)
    hashed, stored = hasher(id_size), content[-id_size:]
    hashed.update(memoryview(content)[:-id_size])
    # `index.skipHash` leaves zeros.
    if (
        signature != b"DIRC"
        or version not in (2, 3, 4)
        or (any(stored) and stored != hashed.digest())
    ):
        raise ValueError
    if count > _MAX_ENTRIES:
        raise TooLarge(f"its index has over {_MAX_ENTRIES:,} entries")
    body = content[_HEADER.size : -id_size]
    index = Index(_expanded(body, count, id_size) if version == 4 else body, count, id_size)
    extensions, at = {}, index.end
    while at < len(index.body):
        name, size = struct.unpack_from(">4sI", index.body, at)
        extensions[name] = index.body[at + 8 : at + 8 + size]
        at += 8 + size
        if not (name[:1].isupper() or name in (b"link", b"sdir")):
            raise Malformed("its index has an extension that is not supported")
    if any((link := extensions.get(b"link", b""))[:id_size]):
        if (shared := sibling(f"sharedindex.{link[:id_size].hex()}")) is None:
            raise ValueError
        index = _joined(parse_index(shared, id_size), index, link[id_size:])
    index.version, index.sparse = version, b"sdir" in extensions
    index.tree_cache = extensions.get(b"TREE", b"")
    return index


def _expanded(body: bytes, count: int, id_size: int) -> bytes:
    """Version 4 stores each name as a change to the one before."""
    entries, at, name, flags_at = bytearray(), 0, b"", STAT_BYTES + id_size
    for _ in range(count):
        fixed = body[at : at + flags_at + (4 if body[at + flags_at] & EXTENDED else 2)]
        at += len(fixed)
        dropped = body[at] & 0x7F
        while body[at] & 0x80 and dropped <= len(name):
            at += 1
            dropped = (dropped + 1) << 7 | body[at] & 0x7F
        end = body.index(0, at + 1)
        name = name[: max(0, len(name) - dropped)] + body[at + 1 : end]
        entries += padded(fixed + name)
        at = end + 1
        if len(entries) > MAX_FILE_BYTES:
            raise TooLarge(f"its index is over {MAX_FILE_BYTES >> 20} MB")
    return bytes(entries + body[at:])


def _shared_length(one: bytes, other: bytes) -> int:
    """Of their common prefix: the bytes above the highest bit in which they differ."""
    size = min(len(one), len(other))
    differing = int.from_bytes(one[:size]) ^ int.from_bytes(other[:size])
    return size - (differing.bit_length() + 7) // 8


def _compressed(index: Index) -> bytes:
    entries, before, flags_at = bytearray(), b"", STAT_BYTES + index.id_size
    for number in range(index.size):
        raw, name = index.raw(number), index.name(number)
        kept = _shared_length(before, name)
        dropped = len(before) - kept
        count = [dropped & 0x7F]
        while dropped := dropped >> 7:
            dropped -= 1
            count.insert(0, 0x80 | dropped & 0x7F)
        entries += raw[: flags_at + (4 if raw[flags_at] & EXTENDED else 2)]
        entries += b"%b%b\0" % (bytes(count), name[kept:])
        before = name
    return bytes(entries)


def _joined(shared: Index, split: Index, bitmaps: bytes) -> Index:
    """A split index holds replacements for some shared entries, without names, then new entries."""
    second = 12 + 8 * int.from_bytes(bitmaps[4:8])
    deleted = EWAHBitmap(bitmaps[:second], shared.size).bits
    replaced = sorted(EWAHBitmap(bitmaps[second:], shared.size).bits)
    edits: dict[int, list[bytes]] = {}
    for at, number in enumerate(replaced):
        entry = split.entry(at)._replace(name=shared.name(number))
        edits[number] = [entry.encoded(split.raw(at)[:STAT_BYTES])]
    edits |= {number: [] for number in deleted}
    kept = shared.spliced((range(n, n + 1), edits[n]) for n in sorted(edits))
    added: dict[bytes, list[bytes]] = {}
    for at in range(len(replaced), split.size):
        added.setdefault(split.name(at), []).append(split.raw(at))
    return kept.spliced((kept.numbers(name), added[name]) for name in sorted(added))
