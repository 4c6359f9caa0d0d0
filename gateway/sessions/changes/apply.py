"""The only writer of a base. It blocks."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from gateway.core.changes import Bases, ChangeSet, FileChange, NotApplied
from gateway.sessions.changes.writing.attempt import Attempt
from gateway.sessions.changes.writing.journal import Journal
from gateway.sessions.changes.writing.plan import Survey
from gateway.sessions.changes.writing.scratch import write_scratch
from gateway.sessions.changes.writing.tree import Tree
from gateway.store.base_locks import locked
from gateway.store.contents import ChangeStorage

_FULL = (errno.ENOSPC, errno.EDQUOT)
_PASSING = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ENOLCK, errno.ESTALE)


class BaseWriter:
    def __init__(self, storage: ChangeStorage) -> None:
        self._storage = storage

    def apply(self, changes: ChangeSet, bases: Bases) -> None:
        """Whole or not at all, and durable on return. Raises ChangedMeanwhile or NotApplied.

        After a crash, call it again with the same set. Until `forget`, a set lands at most once.
        """
        journal = Journal(self._storage.journals, changes.id)
        with self._holding(bases), closing(Tree(bases, journal.note_unlocked)) as tree:
            Attempt(changes, tree, self._storage.contents, journal).run()

    def forget(self, change_set_id: str) -> None:
        """Drops the journal, once the database has the outcome."""
        Journal(self._storage.journals, change_set_id).remove()

    def changed_since(self, changes: ChangeSet, bases: Bases) -> list[str]:
        """The paths that do not hold `before`, or cannot be made. The rest of the set can land."""
        with self.reading(bases) as tree:
            return Survey(tree, changes.files, strict=True).conflicts

    @contextmanager
    def reading(self, bases: Bases) -> Iterator[Tree]:
        """The bases while no set is half applied. Raises NotApplied."""
        with self._holding(bases), closing(Tree(bases)) as tree:
            try:
                yield tree
            finally:
                tree.set_modes({})

    def keep_scratch(self, changes: Sequence[FileChange], bases: Bases) -> None:
        """Each file is replaced whole, with no comparing, journal or flush. Raises NotApplied."""
        with self._holding(bases), closing(Tree(bases)) as tree:
            write_scratch(tree, self._storage.contents, changes)

    @contextmanager
    def _holding(self, bases: Bases) -> Iterator[None]:
        try:
            with locked(self._storage.journals, bases.values()):
                yield
        except OSError as error:
            if error.errno in _FULL:
                detail = "The disk is full, so the changes were not applied. Free some space."
                raise NotApplied(detail, may_pass=True) from error
            detail = f"The changes could not be written: {error.strerror or 'the disk failed'}."
            raise NotApplied(detail, may_pass=error.errno in _PASSING) from error
