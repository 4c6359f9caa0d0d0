"""A change set: what a sandbox did to its copy, frozen so that it can be judged and applied.

Every path here is absolute, as the sandbox sees it. A name that is not UTF-8 holds surrogates, as
`os.fsdecode` makes them, so it needs `visible` before it is shown and escapes before it is stored.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from gateway.core.errors import CallgateError
from gateway.core.repositories import RepositoryChange
from gateway.core.sessions import WORKSPACE_ROOT

ChangeKind = Literal["added", "modified", "deleted"]
# The folder of each base on this machine, by the path at which the sandbox sees its copy.
Bases = Mapping[str, Path]
# Starts the name of each temporary file that applying makes in a base. No such file is synced.
STAGING_PREFIX = ".callgate-staged-"


@dataclass(frozen=True, slots=True)
class Version:
    """What a path holds at one time."""

    kind: Literal["file", "link", "folder"]
    # Permission bits, with no set-id or sticky bit. 0o777 for a link.
    mode: int
    # The SHA-256 of a file's bytes or a link's target, which is its name in the content store.
    digest: str = ""
    size: int = 0
    # The time that the file gets when it lands. 0 means the time of landing.
    mtime_ns: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True)
class FileChange:
    path: str
    before: Version | None
    after: Version | None

    @property
    def kind(self) -> ChangeKind:
        return "added" if self.before is None else "deleted" if self.after is None else "modified"

    def inverse(self) -> "FileChange":
        # A restored file gets a new time, so that build tools notice it.
        return FileChange(self.path, self.after, self.before and replace(self.before, mtime_ns=0))


@dataclass(frozen=True, slots=True)
class ChangeSet:
    """It lands whole or not at all."""

    id: str
    # Sorted by path. Folders are listed too. Nothing inside `.git` is: see `repositories`.
    files: tuple[FileChange, ...] = ()
    repositories: tuple[RepositoryChange, ...] = ()
    # False if what it replaces is too large for the content store, which then lacks it.
    undoable: bool = True

    def __bool__(self) -> bool:
        return bool(self.files or self.repositories)

    def listed(self) -> list[FileChange]:
        """The changes that people are shown: a folder only if nothing inside it changed."""
        parents = {change.path.rpartition("/")[0] for change in self.files}
        return [
            change
            for change in self.files
            if change.path not in parents
            or any(each and each.kind != "folder" for each in (change.before, change.after))
        ]

    def digests(self) -> Iterator[str]:
        """What it needs from the content store."""
        for change in self.files:
            yield from (
                each.digest for each in (change.before, change.after) if each and each.digest
            )
        for repository in self.repositories:
            yield from repository.digests()

    def inverse(self, new_id: str) -> "ChangeSet":
        files = tuple(change.inverse() for change in self.files)
        return ChangeSet(new_id, files, tuple(each.inverse() for each in self.repositories))


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A change set, with the facts that its judge needs."""

    changes: ChangeSet
    bases: Bases
    # For the model: what stays in the sandbox, and why.
    notes: tuple[str, ...] = ()
    # Why it cannot land whatever the policy says, such as that the user saved one of its files.
    refusal: str | None = None
    # Changed paths at which the base has a file that the sandbox may not see.
    over_hidden: frozenset[str] = frozenset()
    # Changed paths that now match the commit which git has checked out, deletions included.
    checked_out: frozenset[str] = frozenset()
    # The other paths by which the base's symbolic links reach a changed path.
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Reasons to ask a person that no path shows, such as that a remote's URL changed.
    concerns: tuple[str, ...] = ()
    # The copy has a file under an ask rule for reading, which a diff or output may quote.
    confidential: bool = False
    # Changes in a kept workspace's scratch folders. They are kept, but never shown or undone.
    scratch: tuple[FileChange, ...] = ()
    # The same as `aliases`, for `scratch`.
    scratch_aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


class ChangedMeanwhile(CallgateError):
    """The base no longer holds what a change set replaces, so nothing was applied."""

    def __init__(self, detail: str, paths: tuple[str, ...]) -> None:
        super().__init__(detail)
        # Sandbox paths, and the names of refs.
        self.paths = paths


class NotApplied(CallgateError):
    """The base could not be written, and is as it was."""

    def __init__(self, detail: str, *, may_pass: bool = False) -> None:
        super().__init__(detail)
        # The cause may go away by itself, as a full disk or another program's lock does.
        self.may_pass = may_pass


def shown(path: str) -> str:
    """A path as results and logs give it: relative if it is in the workspace."""
    return path.removeprefix(f"{WORKSPACE_ROOT}/")


def name_is_taken(names: str) -> str:
    return (
        f"The workspace's disk cannot tell {names} from another name in the same place, which "
        "differs only in letter case, Unicode form or invisible characters. Nothing was applied. "
        "Use the existing name, or a different one."
    )


def locate(bases: Bases, path: str) -> tuple[str, str]:
    """The base that holds `path`, as a key of `bases`, and the rest of the path."""
    for target in bases:
        if path.startswith(f"{target}/"):
            return target, path[len(target) + 1 :]
    raise NotApplied("A changed path is outside every base.")
