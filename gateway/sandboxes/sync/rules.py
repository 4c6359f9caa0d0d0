"""The rules about entering a copy, as the threads of the sync ask them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gateway.core.copies import Hiding, Labels
from gateway.core.requirements import Requirement


@dataclass(frozen=True, slots=True)
class Rules:
    """`EntryRules` for a thread of a keeper."""

    key: str
    hidden: Callable[[Sequence[str], Sequence[str]], Mapping[str, Hiding]]
    guards: Callable[[str], bool]
    hooks_need: Callable[[str], bool] = lambda path: False
    required: Callable[[Sequence[str]], Mapping[str, Requirement]] = lambda paths: {}
    labels: Callable[[Sequence[str]], Mapping[str, Labels]] | None = None
    confidential: bool = False
    # As `EntrySource.label`, for the copy's session.
    give_labels: Callable[[Labels], bool] = lambda labels: False
    ignores_case: bool = False
    # Raises Unavailable if the disk cannot take this many bytes of the session's changes.
    require_room: Callable[[int], None] = lambda size: None
