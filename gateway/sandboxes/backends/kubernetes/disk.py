"""The `SessionDisk` of sessions that each have a claim of their own.

A claim's size is its session's limit. Some storage, such as a folder of the node or of an NFS
server, ignores that size, so the claim is measured until it proves to be bounded.
"""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gateway.core.bounded import MB, BoundedCache
from gateway.core.errors import Unavailable
from gateway.core.sessions import Workspace
from gateway.sandboxes.backends.base import GATEWAY_LABEL, SESSION_LABEL
from gateway.sandboxes.backends.kubernetes import manifests, status
from gateway.sandboxes.backends.kubernetes.api import Api
from gateway.sandboxes.backends.kubernetes.cleanup import Cleanup
from gateway.sandboxes.backends.kubernetes.manifests import METER, SANDBOX, SESSION_ROOT
from gateway.sandboxes.backends.kubernetes.pods import run_in
from gateway.sandboxes.disk import walking
from gateway.sandboxes.disk.measures import Amount, Usage

_FOLDERS = [f"{SESSION_ROOT}/{name}" for name in manifests.SESSION_FOLDERS.values()]
_MOST_FAILURES = 4


@dataclass(slots=True)
class _Known:
    """Of one session's claim."""

    usage: Usage = field(default_factory=lambda: Usage(Amount(), Amount()))
    bounded: bool = False
    # The pod that had it when it was last measured, and the limit that it was given.
    pod: str | None = None
    limit: int = 0
    # How many times in a row the meter has run and failed, as it does when memory runs out.
    failures: int = 0

    def count_as_too_large(self) -> None:
        """Or hiding files from the meter would lift the limit. It is stopped at each try."""
        over = Amount(max(self.usage.total.size, self.limit) + self.limit // 16)
        self.usage = Usage(over, over)


class ClaimDisk:
    elsewhere = None

    def __init__(self, api: Api, cleanup: Cleanup, gateway_id: str) -> None:
        self._api = api
        self._cleanup = cleanup
        self._gateway_id = gateway_id
        self._known = BoundedCache[str, _Known](8 * MB)

    async def space(self) -> None:
        return None

    async def usage(self, session_id: str, since_ns: int) -> Usage:
        """With no sandbox, it is what was measured last."""
        known = self._known.get(session_id) or self._known.keep(session_id, _Known())
        if known.bounded:
            return known.usage
        if known.pod:
            with suppress(Unavailable):  # That pod may have gone.
                return await self._measure(known.pod, known, since_ns)
        known.pod = await self._find_pod(session_id, known)
        return await self._measure(known.pod, known, since_ns) if known.pod else known.usage

    async def kept(self, workspaces: Sequence[Workspace]) -> Amount:
        """Each has a claim of its own."""
        return Amount()

    async def clear(self, session_id: str, *, copy: bool) -> None:
        """Deleting only a home would give nothing else room."""
        if copy:
            await self._cleanup.delete_copy(session_id)
            self._known.pop(session_id)

    async def free_a_cache(self) -> bool:
        return False

    async def _find_pod(self, session_id: str, known: _Known) -> str | None:
        ours = f"{GATEWAY_LABEL}={self._gateway_id},{SESSION_LABEL}={session_id}"
        # A sandbox of release 0.1 has the workspace's claim, and no meter.
        for pod in await self._api.select("pods", f"{ours},!{manifests.CLAIM_LABEL}"):
            running = status.running_containers(pod)
            if SANDBOX in running and not status.is_leaving(pod):
                known.limit = int(pod["metadata"]["annotations"][manifests.DISK_MB]) * MB
                if METER in running:
                    return str(pod["metadata"]["name"])
                known.count_as_too_large()  # So many files that they took its memory.
        return None

    async def _measure(self, pod: str, known: _Known, since_ns: int) -> Usage:
        command = manifests.program("meter", json.dumps([_FOLDERS, since_ns, known.limit]))
        source = await asyncio.to_thread(_walking_source)
        code, output = await run_in(self._api, pod, METER, command, source)
        # An exec that breaks has no code. That is the cluster's fault, and never the session's.
        known.failures = known.failures + 1 if code else 0
        if code == walking.UNREADABLE_EXIT or known.failures >= _MOST_FAILURES:
            known.failures = 0
            known.count_as_too_large()
        elif code != 0:
            raise Unavailable(f"Measuring a session's claim failed with code {code}.")
        elif tally := json.loads(output):
            known.usage = Usage(Amount(*tally[:2]), Amount(*tally[2:]))
        else:
            known.bounded = True
        return known.usage


@cache
def _walking_source() -> bytes:
    return json.dumps(Path(walking.__file__).read_text("utf-8")).encode() + b"\n"
