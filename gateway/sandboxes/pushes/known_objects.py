"""The objects that a push builds on: the base's, then those that only the copy has. It blocks."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeVar

from gateway.core.errors import CallgateError
from gateway.core.keepers import Held, Keeper, KeeperLost
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.objects import BLOB, Budget, GitObject, ObjectStore
from gateway.sandboxes.git.places import Place
from gateway.sandboxes.pushes.pack import MAX_PARSED_BYTES
from gateway.sandboxes.sync.remote_copy import Vanished
from gateway.sandboxes.sync.session_copy import SessionCopy
from gateway.sandboxes.sync.worker import CopyWorker

Value = TypeVar("Value")
# Each is a round trip to the sandbox.
_MAX_COPY_READS = 5000
_CHECK_EVERY_S = 0.1


class KnownObjects(ExitStack):
    """An object that is damaged, too large to parse or not what its id says counts as missing."""

    def __init__(
        self,
        keeper: Keeper,
        places: Sequence[Place],
        copy: SessionCopy | None,
        loop: asyncio.AbstractEventLoop,
        id_size: int,
        budget: Budget,
    ) -> None:
        super().__init__()
        self._keeper, self._places, self._copy, self._loop = keeper, places, copy, loop
        self._id_size, self._budget = id_size, budget
        self._copy_reads = _MAX_COPY_READS
        self._name = secrets.token_hex(8)
        self._asking: Future[Any] | None = None
        self.callback(self._close_copy, copy)

    def read(self, object_id: bytes) -> tuple[int, bytes] | None:
        self._budget.spend(0)
        found = self._from_base(object_id) or self._from_copy(object_id)
        self._budget.spend(len(found[1]) if found else 0)
        return found if found and (found[0] == BLOB or len(found[1]) <= MAX_PARSED_BYTES) else None

    def delta_base(self, object_id: bytes) -> tuple[int, bytes] | None:
        """Never the base's, which may be kept from the sandbox.

        A delta can copy one byte of it, and whether the push was then refused would give that away.
        """
        self._budget.spend(0)
        return self._from_copy(object_id, all_packs=True)

    @cached_property
    def _base(self) -> Held["_BaseObjects"]:
        base = self._keeper.hold(_BaseObjects, self._places, self._id_size)
        self.callback(base.release)
        self.callback(_close, base)
        return base

    def _from_base(self, object_id: bytes) -> tuple[int, bytes] | None:
        with suppress(CallgateError):
            return self._base.run(_BaseObjects.read, object_id) if self._places else None
        return None

    def _from_copy(self, object_id: bytes, *, all_packs: bool = False) -> tuple[int, bytes] | None:
        if self._copy is None or not self._copy_reads:
            return None
        self._copy_reads -= 1
        try:
            if self._asking is None:
                self._await(self._copy.poll)
            copy, name = self._copy, self._name
            return self._await(lambda: copy.locked(_search, name, object_id, all_packs))
        except CallgateError:
            self._copy = None
            return None

    def _await(self, work: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        """If the budget ends first, the work goes on: cancelling it would stop the runner."""
        self._asking = future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        while not wait([future], _CHECK_EVERY_S).done:
            self._budget.spend(0)
        return future.result()

    def _close_copy(self, copy: SessionCopy | None) -> None:
        if copy and self._asking:
            forget = partial(self._loop.call_soon_threadsafe, copy.tell, _forget, self._name)
            self._asking.add_done_callback(lambda _: forget())


# The rest runs in the keeper.


class _BaseObjects(ExitStack):
    def __init__(self, places: Sequence[Place], id_size: int) -> None:
        super().__init__()
        self._id_size, self._stores = id_size, list[ObjectStore]()
        for place in {place.common: place for place in places}.values():
            with suppress(Malformed, OSError):
                if place.id_size == id_size:
                    self._stores.append(self.enter_context(ObjectStore(place / "objects", id_size)))

    def read(self, object_id: bytes) -> tuple[int, bytes] | None:
        for store in self._stores:
            with suppress(Malformed, OSError):
                if (found := store.read(object_id)) and _is(object_id, *found):
                    return found
        return None


def _close(base: Held[_BaseObjects]) -> None:
    with suppress(KeeperLost):
        base.run(_BaseObjects.close)


def _search(
    worker: CopyWorker, reader: str, object_id: bytes, all_packs: bool
) -> tuple[int, bytes] | None:
    opened = worker.readers.setdefault(reader, {})
    if all_packs not in opened:
        opened[all_packs] = worker.syncer.git.copy_objects(len(object_id), all_packs=all_packs)
    for objects in opened[all_packs]:
        with suppress(Malformed, Vanished):
            for _id, found, _place in objects.read([object_id]):
                if _is(object_id, found.kind, content := found.whole()):
                    return found.kind, content
    return None


def _forget(worker: CopyWorker, reader: str) -> None:
    for objects in chain(*worker.readers.pop(reader, {}).values()):
        objects.close()


def _is(object_id: bytes, kind: int, content: bytes) -> bool:
    return GitObject(kind, len(content), (content,)).id(len(object_id)) == object_id
