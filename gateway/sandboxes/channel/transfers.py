"""An upload or a download, as requests to the runner. The files it lists are untrusted input."""

import posixpath
import secrets
from binascii import a2b_base64, b2a_base64
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from gateway.core.errors import Unavailable
from gateway.core.text import visible
from gateway.core.values import JsonObject
from gateway.core.workspaces import Listed
from gateway.sandboxes.archives.entries import MAX_MTIME, MAX_PATH_BYTES, problem_with
from gateway.sandboxes.archives.folders import error_for
from gateway.sandboxes.channel.replies import End, Reply

STEP_TIMEOUT_S = 600
_Name = Annotated[str, Field(max_length=MAX_PATH_BYTES)]
_Row = tuple[
    _Name,
    Literal["file", "folder", "link"],
    Annotated[int, Field(ge=0, lt=2**63)],
    Annotated[int, Field(ge=0, le=0o777)],
    Annotated[int, Field(ge=0, le=MAX_MTIME)],
    _Name,
    Annotated[str, Field(max_length=200)],
]


class Stepped(Reply):
    end: End = "completed"
    refusal: Literal["invalid", "too_large", "conflict", "missing"] | None = None
    # Why it was refused, or failed.
    text: str | None = Field(None, max_length=10_000)
    is_folder: bool = True
    entries: list[_Row] = Field(default_factory=list, max_length=200)
    data: str = Field("", pattern=r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$")

    @model_validator(mode="after")
    def _entries_are_safe_to_unpack(self) -> Self:
        for entry in map(Listed._make, self.entries):
            link = entry.link if entry.kind == "link" else None
            if not entry.problem and problem_with(entry.path, link):
                raise ValueError("an entry that is unsafe to unpack")
            if (entry.size and entry.kind != "file") or (entry.link and link is None):
                raise ValueError("an entry whose size or link does not fit its kind")
        return self


class RunnerTransfer:
    """Implements `core.workspaces.Transfer`."""

    def __init__(
        self, ask: Callable[[JsonObject], Awaitable[Stepped]], bad_reply: Callable[[], Exception]
    ) -> None:
        self.id = secrets.token_hex(8)
        self._ask = ask
        self._bad_reply = bad_reply
        self._first = True

    async def receive(self, data: bytes) -> None:
        await self._step("receive", data=b2a_base64(data, newline=False).decode())

    async def open_archive(self, max_bytes: int, max_entries: int) -> None:
        await self._step("open_archive", max_bytes=max_bytes, max_entries=max_entries)

    async def check(self, target: str, skipped: Sequence[int]) -> None:
        await self._step("check", target=target, skipped=list(skipped))

    async def write(self) -> None:
        await self._step("write")

    async def open_path(self, target: str) -> str:
        reply = await self._step("open_path", target=target)
        return target if reply.is_folder else posixpath.dirname(target)

    async def entries(self) -> AsyncIterator[Sequence[Listed]]:
        while rows := (await self._step("entries")).entries:
            yield [Listed._make(row) for row in rows]

    async def read(self, pieces: Sequence[tuple[int, int, int]]) -> bytes:
        data = a2b_base64((await self._step("read", pieces=pieces)).data)
        if len(data) != sum(length for _, _, length in pieces):
            raise self._bad_reply()
        return data

    async def _step(self, step: str, **given: Any) -> Stepped:
        first, self._first = self._first, False
        request = {"op": "transfer", "tool": "transfer", "id": self.id, "timeout_s": STEP_TIMEOUT_S}
        reply = await self._ask({**request, "step": step, "first": first, **given})
        if reply.refusal:
            raise error_for(reply.refusal, visible(reply.text or ""))
        if reply.text is not None or reply.end != "completed":
            raise Unavailable(f"The transfer stopped. {visible(reply.text or '')}".strip())
        return reply
