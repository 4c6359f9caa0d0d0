"""Moves git repositories between a base and its copy by meaning, and never as plain files."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.core.changes import FileChange
from gateway.core.repositories import RepositoryChange
from gateway.sandboxes.sync.base_tree import BaseTree, BaseTrees
from gateway.sandboxes.sync.link import CopyLink
from gateway.sandboxes.sync.memory import Memory
from gateway.store.contents import Contents


@dataclass(frozen=True, slots=True)
class FrozenRepositories:
    changes: tuple[RepositoryChange, ...] = ()
    # These three are as in `Snapshot`.
    notes: tuple[str, ...] = ()
    concerns: tuple[str, ...] = ()
    refusal: str | None = None


class Repositories:
    """The repositories of one copy, for as long as one runner is attached. It blocks.

    It has charge of every path for which `in_git_folder` is true. One thread at a time calls it,
    apart from `pending`. Methods raise Unavailable or OSError, and may then be called again.
    """

    def __init__(
        self,
        trees: Sequence[BaseTree],
        all_trees: BaseTrees,
        link: CopyLink,
        contents: Contents,
        memory: Memory,
        fixture_memory: Mapping[str, Path],
    ) -> None:
        """`fixture_memory` has, for each base's top, the file that remembers its fixtures."""
        self._link = link

    def close(self) -> None:
        """Stops watching what lies outside the bases."""

    @property
    def pending(self) -> bool:
        """Whether `bring_in` has work although no base changed. It does not block."""
        return False

    def attach(self, *, reset: bool) -> set[str]:
        """Called first, once both sides are listed. Returns the copy's paths with untaken changes.

        With `reset`, the copy's own changes are dropped at the next `bring_in`.
        """
        return set()

    def fixtures(self, secrets: Collection[str], landed: Collection[str]) -> set[str]:
        """Those of the base's secret-named files that may enter, because git tracks them.

        `landed` are the ones that this copy has just changed.
        """
        return set()

    def tracked_in_base(self, folders: Collection[str]) -> set[str]:
        """Those that hold something which the base's git tracks."""
        return set()

    def bring_in(self, changed: Collection[str], hidden: Collection[str] | None) -> None:
        """Brings the copy's repositories up to date, just after its files.

        `changed` are the base's git paths that changed. `hidden` is None if it is as before, or
        else has every file of the base that the copy lacks.
        """

    def is_busy(self) -> bool:
        """Whether the last listing shows a git command half done."""
        return False

    def freeze(self, changed: Collection[str], since: int | None) -> FrozenRepositories:
        """`changed` are the copy's git paths that changed since the last `settle`."""
        return FrozenRepositories()

    def tracked_in_copy(self, paths: Collection[str]) -> set[str]:
        """After `freeze`: the files that the copy's git tracks, and folders that hold any."""
        return set()

    def checked_out(self, files: Sequence[FileChange]) -> set[str]:
        """After `freeze`: the paths that now match the copy's HEAD commit, deletions included."""
        return set()

    def recorded(self, recorded: bool) -> None:
        """Whether, after a crash from now on, what was frozen should give way to the base."""

    def settle(self, *, landed: bool) -> None:
        """What was frozen is now in the base, or else the next `bring_in` must revert it."""
