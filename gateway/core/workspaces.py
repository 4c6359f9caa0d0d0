"""Kept workspaces, and files on their way into or out of one."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, Protocol

from pydantic import Field

from gateway.core.sessions import Session
from gateway.core.tools.call import ToolCall
from gateway.core.values import Frozen


class KeptWorkspace(Frozen):
    name: str
    tenant: str
    principal: str = Field(description="Who first opened a session in it.")
    agents: tuple[str, ...] = Field((), description="The agents who may open sessions in it.")
    fresh: bool = Field(description="Made for a session that named no workspace.")
    open_sessions: int
    created_at: datetime
    last_used_at: datetime = Field(description="When a session in it last opened or ended.")
    expires_at: datetime | None = Field(description="When it is deleted, unless it is used again.")


class LeftOut(Frozen):
    path: str
    reason: str


class Transferred(Frozen):
    files: int = Field(description="Files and symbolic links. Folders are not counted.")
    bytes: int
    left_out: tuple[LeftOut, ...] = Field(
        (), description="The first 1000. A folder stands for all that is in it."
    )
    left_out_count: int = 0


class Listed(NamedTuple):
    """An entry of an archive or a folder. `path` is relative and has no `..`."""

    path: str
    kind: Literal["file", "folder", "link"]
    size: int
    mode: int
    mtime: int
    link: str
    # Why it cannot be transferred, whatever the rules say.
    problem: str


class Transfer(Protocol):
    """One upload or download, held by a sandbox. An entry's number is its place in `entries`.

    A refusal raises InvalidInput, TooLarge, Conflict or NotFound; a lost sandbox, Unavailable.
    """

    async def receive(self, data: bytes) -> None:
        """Adds to the archive, which is kept outside the workspace."""

    async def open_archive(self, max_bytes: int, max_entries: int) -> None: ...

    async def check(self, target: str, skipped: Sequence[int]) -> None:
        """Finds conflicts that would stop the entries from being written into `target`."""

    async def write(self) -> None:
        """The only step that changes the workspace."""

    async def open_path(self, target: str) -> str:
        """Begins a download. Returns the folder that its entries' paths start from."""

    def entries(self) -> AsyncIterator[Sequence[Listed]]:
        """A page at a time."""

    async def read(self, pieces: Sequence[tuple[int, int, int]]) -> bytes:
        """The bytes at each (entry, offset, length), joined."""


class Objections(NamedTuple):
    # For each call, why it is denied or must ask; None if nothing objects.
    reasons: Sequence[str | None]
    policy_revision: str


class TransferredFile(NamedTuple):
    # The Read or Write that it amounts to.
    call: ToolCall
    # If true, hooks see it and a rule or the mode must allow it. If false, only a deny or ask rule
    # stops it.
    as_tool: bool
    # It is exempt from the built-in list of secret files.
    no_secret: bool


class PathAuthorizer(Protocol):
    async def reads_content(self, session: Session) -> bool:
        """Whether a hook or Rego could look at what a Write holds."""

    async def objections(
        self, session: Session, files: Sequence[TransferredFile], transfer_id: str
    ) -> Objections:
        """Judges many files in one query, without following symlinks."""
