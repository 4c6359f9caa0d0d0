"""Labels a session for the files that its sandbox mounts directly, since none can be kept out."""

import asyncio
import time
from collections.abc import Collection, Sequence

from gateway.core.copies import EntryRules, EntrySource, FileLabels
from gateway.core.errors import Unavailable
from gateway.core.sessions import Session
from gateway.sandboxes.channel import Runner
from gateway.sandboxes.config import SandboxConfig

# A look this quick is taken before every call. A slower one gets a tenth of the time.
_QUICK_S = 0.25
_REST_FACTOR = 10


class DirectLabels:
    """One session's."""

    def __init__(self, entry: EntrySource) -> None:
        self._entry = entry
        self._lock = asyncio.Lock()
        self._rules: EntryRules | None = None
        self._next_look = 0.0

    async def follow(
        self, session: Session, runner: Runner, config: SandboxConfig, masked: Collection[str]
    ) -> None:
        """Raises Unavailable or Forbidden."""
        if not (folders := [mount.target for mount in config.mounts]):
            return
        rules = await self._entry.entry_rules(session)
        if rules.labels is None:
            return
        async with self._lock:
            began = time.monotonic()
            if rules is self._rules and began < self._next_look:
                return
            labels = await _labels_in(folders, runner, rules.labels, masked, config.max_files)
            if labels and not await self._entry.label(session, frozenset(labels)):
                return  # A warm sandbox has no session yet.
            took = time.monotonic() - began
            self._rules = rules
            self._next_look = time.monotonic() + _REST_FACTOR * took if took > _QUICK_S else 0


async def _labels_in(
    folders: Sequence[str], runner: Runner, labels: FileLabels, masked: Collection[str], most: int
) -> set[str]:
    found, hidden = set[str](), frozenset(masked)
    async for count, files in runner.files_below(folders):
        if (most := most - count) < 0:
            raise Unavailable(
                "The policy labels files, and the sandbox mounts more than sandbox.max_files "
                "directly, so their labels cannot be found. Mount less, or raise that limit."
            )
        lacking = await labels.lacking([path for path in files if path not in hidden])
        found.update(*lacking.values())
    return found
