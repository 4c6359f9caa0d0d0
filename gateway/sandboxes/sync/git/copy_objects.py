"""Fetches objects from a repository in the copy. Nothing here is verified yet. It blocks."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import BinaryIO

from gateway.sandboxes.git.errors import Malformed, TooLarge
from gateway.sandboxes.git.objects import (
    Budget,
    GitObject,
    Pack,
    PackIndex,
    lfs_name,
    loose_name,
    loose_object,
)
from gateway.sandboxes.sync.remote_copy import RemoteCopy
from gateway.sandboxes.trees.stamps import is_file, status_of
from gateway.store.contents import Contents

_MOST_PACKS = 200


class CopyObjects(ExitStack):
    """The objects of one repository in the copy. A pack is fetched only if it is needed."""

    def __init__(
        self,
        remote: RemoteCopy,
        path: str,
        from_base: Collection[str],
        id_size: int,
        contents: Contents,
    ) -> None:
        super().__init__()
        self._remote, self._path, self._from_base = remote, path, from_base
        self._id_size, self._contents = id_size, contents
        self._packs: dict[str, Pack] = {}
        self._budget = Budget()

    def read(
        self, ids: Iterable[bytes]
    ) -> Iterator[tuple[bytes, GitObject, tuple[Pack, int] | None]]:
        """Those that it has, each with its place if it is packed. Each is read before the next."""
        loose = {}
        for object_id in ids:
            path = f"{self._path}/objects/{loose_name(object_id)}"
            if path in self._remote.git_files or (place := self._find(object_id)) is None:
                loose[path] = object_id
            else:
                yield object_id, place[0].read(place[1]), place
        for path, stamp, pieces in self._remote.read(sorted(loose)):
            if is_file(stamp):
                found = loose_object(pieces)
                self._budget.spend(max(found.size, status_of(stamp).size))
                yield loose[path], found, None

    def store_lfs(self, names: Iterable[str]) -> Iterator[str]:
        """Those that the copy has. An LFS object's name is its digest."""
        for path, stamp, pieces in self._remote.read(
            f"{self._path}/{lfs_name(each)}" for each in names
        ):
            if is_file(stamp):
                self._budget.spend(status_of(stamp).size)
                if not path.endswith(digest := self._contents.add(pieces)[0]):
                    raise Malformed("an LFS object is damaged")
                yield digest

    def _find(self, object_id: bytes) -> tuple[Pack, int] | None:
        for stem, index in self._indexes.items():
            if (offset := index.find(object_id)) is not None:
                if stem not in self._packs:
                    file = self.enter_context(self._fetch(f"{stem}.pack"))
                    self._packs[stem] = Pack(file, index, self._budget)
                return self._packs[stem], offset
        return None

    @cached_property
    def _indexes(self) -> dict[str, PackIndex]:
        listed, prefix = self._remote.git_files, f"{self._path}/objects/pack/"
        stems = [
            path.removesuffix(".idx")
            for path in listed
            if path.endswith(".idx") and path.startswith(prefix)
            if path[len(self._path) + 1 :] not in self._from_base
        ]
        if len(stems) > _MOST_PACKS:
            raise TooLarge(f"it has over {_MOST_PACKS} new packs. Run `git repack -ad` as well")
        indexes = {}
        for stem in stems:
            if f"{stem}.pack" in listed:
                indexes[stem] = PackIndex(self._fetch(f"{stem}.idx"), self._id_size)
                self.callback(indexes[stem].close)
        return indexes

    def _fetch(self, path: str) -> BinaryIO:
        with ExitStack() as stack:
            file = stack.enter_context(self._contents.temporary())
            for _, stamp, pieces in self._remote.read([path]):
                self._budget.spend(status_of(stamp).size if stamp else 0)
                file.writelines(pieces)
            file.seek(0)
            stack.pop_all()
            return file
