"""What freezing one git folder has found."""

from dataclasses import dataclass, field

from gateway.core.changes import shown
from gateway.core.sessions import WORKSPACE_ROOT
from gateway.core.text import shorten, visible
from gateway.sandboxes.sync.git.packing import Want


@dataclass(slots=True)
class Findings:
    worktree: str
    # The objects that its changes name.
    wants: list[Want] = field(default_factory=list)
    # By a key under which each is told once.
    notes: dict[str, str] = field(default_factory=dict)
    concerns: list[str] = field(default_factory=list)
    refusal: str | None = None

    @property
    def repository(self) -> str:
        return repository_in(self.worktree)

    def conflict(self, name: str) -> None:
        self.refusal = (
            f"The user's git changed {quoted(name)} in {self.repository} meanwhile, so nothing was "
            "applied. Look at `git status`, then do it again."
        )


def repository_in(worktree: str) -> str:
    return (
        "the repository" if worktree == WORKSPACE_ROOT else f"the repository at {quoted(worktree)}"
    )


def quoted(text: str) -> str:
    return visible(shorten(shown(text), 200))
