"""Turns the runner's listings into the set of paths at which the copy is ahead. It blocks."""

from collections.abc import Collection, Iterable
from itertools import chain

from gateway.sandboxes.sync.agreement import Agreement
from gateway.sandboxes.sync.base_view import BaseView
from gateway.sandboxes.sync.entering import Entering
from gateway.sandboxes.sync.remote_copy import Nonsense, RemoteCopy
from gateway.sandboxes.sync.scratch_notes import ScratchNotes
from gateway.sandboxes.trees.scratch_names import in_git_folder
from gateway.sandboxes.trees.stamps import LISTED, SCRATCH, folder_state, is_file


class Listing:
    def __init__(
        self,
        view: BaseView,
        remote: RemoteCopy,
        agreement: Agreement,
        entering: Entering,
        scratch_notes: ScratchNotes,
    ) -> None:
        # The copy's git paths that changed, and have not been taken.
        self.git_ahead: set[str] = set()
        # Folders that look like scratch folders, and are listed all the same.
        self.followed: set[str] = set()
        self._view = view
        self._remote = remote
        self._agreement = agreement
        self._entering = entering
        self._scratch_notes = scratch_notes
        self._room = self._most_told = 4 * sum(base.max_files for base in view.bases) + 10_000

    def absorb(self, listing: Iterable[tuple[str, bytes]], missing: set[str] | None = None) -> bool:
        """`missing` is for a full listing, in which an agreed stamp means no change."""
        agreement, scratch, found = self._agreement, self._entering.copy_scratch, False
        ordinary = []
        for path, stamp in listing:
            self._room -= _weight(path)
            if self._room < 0:
                self._measure_room()
            if path in self._view.mounted:
                continue
            if in_git_folder(path):
                self.git_ahead.add(path)
                found = True
                continue
            if folder_state(stamp) == SCRATCH:
                if missing is None and path not in scratch and not self._is_ordinary(path):
                    self._scratch_notes.appeared(path)
                scratch.add(path)
                if self._is_ordinary(path) and path not in self.followed:
                    ordinary.append(path)
                elif not any(agreement.of(path)):
                    self._no_longer_ahead(path)
                    # It may be what kept a file from replacing a folder above it.
                    self._entering.due |= agreement.moved.intersection(
                        self._view.folders_above(path)
                    )
                    continue
            elif scratch:
                scratch.discard(path)
            if missing is not None:
                missing.discard(path)
            if stamp == agreement.of(path)[1] and (missing is not None or not is_file(stamp)):
                self._no_longer_ahead(path)
            else:
                agreement.ahead[path], found = stamp, True
        if ordinary:
            self.follow(ordinary, missing)
        return found

    def _no_longer_ahead(self, path: str) -> None:
        """The base's version may have been waiting for the sandbox's to be taken."""
        self._agreement.ahead.pop(path, None)
        if path in self._agreement.moved or path in self._agreement.stale:
            self._entering.due.add(path)

    def _measure_room(self) -> None:
        """Bounds what the gateway remembers on the runner's word alone."""
        agreement, scratch = self._agreement, self._entering.copy_scratch
        git = self.git_ahead.union(self._remote.git_files)
        told = chain(agreement.ahead, agreement.only_in_copy(), git, scratch)
        self._room = self._most_told - sum(map(_weight, told))
        if self._room < self._most_told // 10:
            raise Nonsense("The sandbox reported more files than sandbox.max_files allows.")

    def _is_ordinary(self, folder: str) -> bool:
        """A sandbox cannot turn a folder of the base's into a scratch folder."""
        return folder_state(self._view.stamp(folder)) == LISTED and bool(self._view.listing(folder))

    def no_longer_scratch(self) -> set[str]:
        return set(filter(self._is_ordinary, self._entering.copy_scratch - self.followed))

    def follow(self, folders: Collection[str], missing: set[str] | None = None) -> None:
        self._remote.follow(folders)
        self.followed.update(folders)
        self.absorb(self._remote.changes(), missing)


def _weight(path: str) -> int:
    return 1 + len(path) // 256
