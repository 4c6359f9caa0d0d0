"""Applies a change set's repositories to the base."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gateway.core.changes import Bases, NotApplied
from gateway.core.repositories import RepositoryChange
from gateway.store.contents import Contents


class Update:
    def commit(self) -> None:
        """There is nothing to write."""


@contextmanager
def updating(
    repositories: Sequence[RepositoryChange], bases: Bases, contents: Contents, change_set_id: str
) -> Iterator[Update]:
    if repositories:
        raise NotApplied("Changes to a git repository cannot be applied.")
    yield Update()
