"""Which entries of an upload or a download the rules let through."""

import posixpath
from collections.abc import Collection, Sequence
from typing import Literal

from gateway.archives.entries import folders_above, problem_with
from gateway.archives.packing import Tally
from gateway.core.errors import InvalidInput, TooLarge
from gateway.core.sessions import WORKSPACE_ROOT, Session
from gateway.core.tools import ToolCall
from gateway.core.workspaces import Listed, PathJudge
from gateway.workspaces.config import TransfersConfig

# The names are all that the gateway holds of a transfer.
_NAME_CHARACTERS_AN_ENTRY = 200
_NAME_CHARACTERS_AT_LEAST = 1_000_000
_COVERED = "a mount in the sandbox masks or protects it"


def place_in_workspace(path: str) -> str:
    """The absolute path for one that starts at the workspace."""
    place = posixpath.normpath(posixpath.join(WORKSPACE_ROOT, path))
    if place != WORKSPACE_ROOT and problem_with(place.removeprefix(f"{WORKSPACE_ROOT}/")):
        raise InvalidInput("path", f"must be a plain path inside {WORKSPACE_ROOT}")
    return place


class Selection:
    """Judges each path as the file tool's call on it. A transfer cannot ask, so an ask stops it."""

    def __init__(
        self,
        judge: PathJudge,
        session: Session,
        tool: Literal["Read", "Write"],
        covered: Collection[str],
        limits: TransfersConfig,
    ) -> None:
        self.tally = Tally()
        self.kept: list[tuple[int, Listed]] = []
        self.skipped: list[int] = []
        self.policy_revision: str | None = None
        self._judge = judge
        self._session = session
        self._tool = tool
        self._covered = frozenset(covered)
        self._limits = limits
        self._room_for_names = max(
            limits.max_entries * _NAME_CHARACTERS_AN_ENTRY, _NAME_CHARACTERS_AT_LEAST
        )

    async def objections(self, paths: Sequence[str]) -> list[str | None]:
        content = {"content": ""} if self._tool == "Write" else {}
        calls = [ToolCall(tool=self._tool, input={"file_path": path, **content}) for path in paths]
        reasons, self.policy_revision = await self._judge.objections(self._session, calls)
        return [
            reason or (None if self._covered.isdisjoint((path, *folders_above(path))) else _COVERED)
            for path, reason in zip(paths, reasons, strict=True)
        ]

    async def add(self, folder: str, page: Sequence[Listed]) -> None:
        reasons = await self.objections([f"{folder}/{entry.path}" for entry in page])
        for entry, reason in zip(page, reasons, strict=True):
            number = len(self.kept) + len(self.skipped)
            self._room_for_names -= len(entry.path) + len(entry.link)
            if reason := reason or entry.problem:
                self.skipped.append(number)
                self.tally.leave_out(entry.path, reason)
            else:
                self.kept.append((number, entry))
                self.tally.keep(entry)
        self._require_within_limits()

    def _require_within_limits(self) -> None:
        limits, advice = self._limits, "Transfer a part at a time, with `path`."
        if self.tally.bytes > limits.max_bytes:
            raise TooLarge(f"The files hold over {limits.max_mb} MB (transfers.max_mb). {advice}")
        if len(self.kept) + len(self.skipped) > limits.max_entries or self._room_for_names < 0:
            raise TooLarge(
                f"There are over {limits.max_entries:,} entries (transfers.max_entries), or their "
                f"names are too long in all. {advice}"
            )
