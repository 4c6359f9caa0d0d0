"""Adds verified objects to a repository. Nothing that is there is ever replaced."""

import errno
import hashlib
import os
import zlib
from collections.abc import Callable, Iterator
from itertools import chain

from gateway.core.repositories import NewObjects
from gateway.sandboxes.git.folders import Spot, pieces_of
from gateway.sandboxes.git.index import hasher
from gateway.sandboxes.git.objects import Budget, ObjectStore, Pack, PackIndex, lfs_name, loose_name
from gateway.sandboxes.git.places import Place
from gateway.sessions.changes.git.writer import GitWriter
from gateway.store.contents import Contents

# As git does after a fetch, a few small objects are stored loose, since many packs slow it down.
_MOST_LOOSE = 100
_MOST_LOOSE_BYTES = 1 << 20


def needs_are_met(
    added: NewObjects, has: Callable[[bytes], bool], id_size: int, contents: Contents
) -> bool:
    """False if the user's git has pruned an object that these refer to."""
    ids = contents.read(added.needs)
    return all(has(ids[at : at + id_size]) for at in range(0, len(ids), id_size))


def add_objects(
    added: NewObjects, place: Place, store: ObjectStore, contents: Contents, writer: GitWriter
) -> None:
    home, moves = place.common, list[tuple[Spot, Spot]]()

    def copy(digest: str, name: str) -> None:
        if (place / name).status() is None:
            moves.append(
                (writer.draft(home, _checked(contents, digest), read_only=True), place / name)
            )

    for digest in added.lfs:
        copy(digest, lfs_name(digest))
    index = PackIndex(contents.open(added.pack_index), store.id_size)
    try:
        with contents.open(added.pack) as file:
            size = os.fstat(file.fileno()).st_size
            if added.promisor or len(index) > _MOST_LOOSE or size > _MOST_LOOSE_BYTES:
                name = os.pread(file.fileno(), store.id_size, size - store.id_size).hex()
                stem = f"objects/pack/pack-{name}"
                copy(added.pack, f"{stem}.pack")
                if added.promisor:
                    moves.append((writer.draft(home, []), place / f"{stem}.promisor"))
                copy(added.pack_index, f"{stem}.idx")
            else:
                pack = Pack(file, index, Budget())
                for object_id, offset in index:
                    if not store.has(object_id):
                        draft = writer.draft(home, _loose(pack, offset, object_id), read_only=True)
                        moves.append((draft, place / f"objects/{loose_name(object_id)}"))
    finally:
        index.close()
    writer.flush()
    for draft, target in moves:
        writer.move(draft, target)
    store.look_for_packs()


def _loose(pack: Pack, offset: int, object_id: bytes) -> Iterator[bytes]:
    found, stream = pack.read(offset), zlib.compressobj(1)
    hashed = hasher(len(object_id))
    for piece in chain([found.header], found.pieces):
        hashed.update(piece)
        yield stream.compress(piece)
    if hashed.digest() != object_id:
        raise _damaged()
    yield stream.flush()


def _checked(contents: Contents, digest: str) -> Iterator[bytes]:
    hashed = hashlib.sha256()
    with contents.open(digest) as file:
        for piece in pieces_of(file):
            hashed.update(piece)
            yield piece
    if hashed.hexdigest() != digest:
        raise _damaged()


def _damaged() -> OSError:
    return FileNotFoundError(errno.ENOENT, "The stored content is damaged")
