"""What git tracks on this machine. It blocks."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress

from gateway.core.bounded import MB, BoundedCache
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.folders import Spot, read_whole
from gateway.sandboxes.git.index import Index
from gateway.sandboxes.git.index_files import parse_index
from gateway.sandboxes.git.places import Place, place_at
from gateway.sandboxes.trees.stamps import stamp_of

# The indexes that were read last, which the sessions of one base share.
_recent = BoundedCache[str, tuple[bytes, Index]](24 * MB)
# What an index holds besides its bytes: for the whole, and for each entry.
_INDEX_BYTES, _ENTRY_BYTES = 2000, 8


def read_index(place: Place, id_size: int) -> tuple[os.stat_result | None, Index]:
    """Raises Malformed or OSError. The index is shared, so it must not be changed."""
    spot = place / "index"
    if (file := spot.open()) is None:
        return None, parse_index(None, id_size)
    with file:
        status = os.fstat(file.fileno())
        # The checksum tells apart two files that were written within one tick.
        stamp = stamp_of(status) + os.pread(file.fileno(), 20, max(0, status.st_size - 20))
        known, index = _recent.pop(str(spot)) or (None, None)
        if index is None or known != stamp:
            index = parse_index(read_whole(file), id_size, lambda name: (place / name).read())
    size = len(index.body) + len(index.tree_cache) + _INDEX_BYTES + _ENTRY_BYTES * index.size
    _recent.keep(str(spot), (stamp, index), size)
    return status, index


def indexes_for(locations: Collection[str]) -> Iterator[tuple[Index, dict[str, bytes]]]:
    """For paths of this machine: each nearest repository's index, and their names in it.

    A repository that cannot be read tracks nothing.
    """
    tops: dict[str, str | None] = {"": None}
    names: dict[str, dict[str, bytes]] = {}
    for location in locations:
        folder, passed = location.rpartition("/")[0], []
        while folder not in tops:
            passed.append(folder)
            if os.path.lexists(f"{folder}/.git"):
                tops[folder] = folder
            else:
                folder = folder.rpartition("/")[0]
        tops |= dict.fromkeys(passed, top := tops[folder])
        if top:
            names.setdefault(top, {})[location] = os.fsencode(location[len(top) + 1 :])
    for top, wanted in names.items():
        with suppress(Malformed, OSError):
            place = place_at(Spot(top) / ".git")
            yield read_index(place, place.id_size)[1], wanted


def tracked(locations: Collection[str]) -> set[str]:
    """Those paths of this machine that are tracked files, or folders that hold any."""
    return {
        location
        for index, names in indexes_for(locations)
        for location, name in names.items()
        if index.tracks(name)
    }


def tracked_by(index_content: bytes, paths: Collection[str]) -> set[str]:
    """Like `tracked`, for relative paths and the bytes of an index, which may be hostile."""
    for id_size in (20, 32):
        with suppress(Malformed):
            index = parse_index(index_content, id_size)
            return {path for path in paths if index.tracks(os.fsencode(path))}
    return set()
