"""A staged session's work, as the HTTP API returns it."""

from typing import Literal

from pydantic import Field

from gateway.core.effects import Diff, Effects
from gateway.core.values import Frozen


class Objection(Frozen):
    """What the policy would have said if the session were not staged."""

    path: str | None = Field(description="As in `changes`. Null if it is about no one path.")
    verdict: Literal["ask", "deny"] = Field(description="A denied path cannot be applied.")
    reason: str


class StagedDiff(Diff):
    """What is staged, and not yet applied or discarded. `refs` are those that applying moves."""

    revision: str = Field(description="Send it with an apply or a discard, to bind it to this.")
    objections: tuple[Objection, ...] = ()
    objections_truncated: bool = Field(False, description="There are more than are listed.")
    conflicts: tuple[str, ...] = Field((), description="What could not be applied just now.")
    repositories: tuple[str, ...] = Field(
        (), description="Git folders with staged work, such as `.git`. `paths` may name them."
    )
    left_out: tuple[str, ...] = Field(
        (), description="What the session did in git that applying does not bring, in sentences."
    )


class Reviewed(Frozen):
    """The answer to an apply or a discard."""

    id: str = Field(description="The change set's id. Undo it to take an apply back.")
    effects: Effects | None = Field(
        description="What was applied or discarded. Null if the workspace had it all already."
    )
    merged: tuple[str, ...] = Field((), description="Files merged with changes made meanwhile.")
    left_out: tuple[str, ...] = Field((), description="As in the diff.")
    waiting: bool = Field(description="Some of the session's work is still staged.")
    revision: str = Field(description="That of the work which this left staged.")
