"""What a change set does to a git repository, by meaning and not by file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class RefChange:
    name: str
    # An object's id, `ref: NAME` for a symbolic ref, or None if the ref does not exist.
    old: str | None
    new: str | None


@dataclass(frozen=True, slots=True)
class RepositoryChange:
    # The top of its working tree, as the sandbox sees it.
    worktree: str
    refs: tuple[RefChange, ...] = ()

    def describe(self) -> tuple[str, ...]:
        """For a person: one line for each thing that changes besides refs, such as a config key."""
        return ()

    def digests(self) -> Iterator[str]:
        """What it needs from the content store."""
        yield from ()

    def inverse(self) -> "RepositoryChange":
        return replace(self, refs=tuple(RefChange(ref.name, ref.new, ref.old) for ref in self.refs))
