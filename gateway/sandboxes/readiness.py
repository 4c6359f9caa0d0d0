"""Knows whether a sandbox can start, write and be confined, and seldom starts one to find out.

Sessions' own starts keep the answer fresh. One that fails may be at fault itself, so it only casts
doubt, which a sandbox with an empty workspace then settles.
"""

import asyncio
import hashlib
import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import platformdirs
import structlog

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import CallgateError, OverCapacity, Unavailable
from gateway.core.health import Finding
from gateway.core.identity import DEFAULT_TENANT
from gateway.core.sessions import WORKSPACE_ROOT, Mode, Session, Workspace
from gateway.core.text import visible
from gateway.core.values import new_id
from gateway.sandboxes.channel.replies import Checkup
from gateway.sandboxes.checkups import about_limits, about_mount
from gateway.sandboxes.launcher import Launcher, Start
from gateway.sandboxes.mounts.rules import within
from gateway.sandboxes.mounts.storage import write_atomically
from gateway.sandboxes.session_sandboxes import SessionSandboxes
from gateway.sandboxes.state import SandboxStates

log = structlog.get_logger()

_FRESH_S = 900
# A pass by an earlier gateway is trusted only for this long after a start.
_RECALLED_S = 60
_REMEMBERED_S = 7 * 24 * 3600
_FIRST_RETRY_S, _LAST_RETRY_S = 1, 30
_DOUBT_EVERY_S = 5
# A load balancer's probe often has a timeout of one second.
_WAIT_S = 0.8
_DECIDING = {"backend", "image", "dockerfile", "runtime", "kubernetes", "mounts"}
_DECIDING |= {"memory_mb", "processes", "cpus", "scratch_mb"}
_PASSED = Finding(part="sandbox", level="ok", message="A sandbox starts, writes and is confined.")


class Readiness:
    def __init__(
        self, sandboxes: SessionSandboxes, states: SandboxStates, launcher: Launcher, data_dir: Path
    ) -> None:
        self._sandboxes = sandboxes
        self._states = states
        self._launcher = launcher
        self._data_dir = data_dir
        # A mount in the workspace may suit no other workspace.
        mounts = (x for x in launcher.config.mounts if not within(x.target, WORKSPACE_ROOT))
        self._config = launcher.config.model_copy(update={"mounts": tuple(mounts)})
        # The last good sandbox's checkup, or else why there was none.
        self._result: Checkup | str | None = None
        self._due_at = self._checked_at = -math.inf
        self._retry_s = _FIRST_RETRY_S
        self._doubted = self._full = False
        self._checking: asyncio.Task[None] | None = None
        self._unwritable_mounts: dict[str, Finding] = {}
        launcher.on_start = self._note

    async def findings(self, others: Sequence[Finding], *, afresh: bool = False) -> list[Finding]:
        """`others` are the backend's and the toolchains'. It checks nothing while they fail."""
        if any(each.level == "failure" for each in others):
            self._doubted |= self._result is not None
            return []
        memory = self._memory(others)
        if self._result is None and not afresh:
            await self._take_earlier_pass(memory)
        if self._checking is None or self._checking.done():
            self._checking = None
            if afresh or self._is_due():
                self._checking = asyncio.create_task(self._check(memory))
        checking = self._checking
        # A routine check keeps nobody waiting.
        if checking and (afresh or self._doubted or not isinstance(self._result, Checkup)):
            await asyncio.wait([checking], timeout=None if afresh else _WAIT_S)
        if isinstance(self._result, Checkup):
            return [_PASSED, about_limits(self._result), *self._unwritable_mounts.values()]
        if self._result is None and self._full:
            return [_PASSED]
        message = self._result or "Checking that a sandbox works"
        pending = checking is not None and not checking.done()
        return [Finding(part="sandbox", level="failure", message=message, pending=pending)]

    async def aclose(self) -> None:
        """It does not wait for an image that a check is waiting for."""
        if self._checking:
            self._checking.cancel()
            await asyncio.wait([self._checking])

    async def _take_earlier_pass(self, memory: Path) -> None:
        if (found := await asyncio.to_thread(_recall, memory)) and self._result is None:
            self._result, self._due_at = found, time.monotonic() + _RECALLED_S

    def _is_due(self) -> bool:
        now = time.monotonic()
        return now > self._due_at or (self._doubted and now > self._checked_at + _DOUBT_EVERY_S)

    def _note(self, start: Start) -> None:
        checkup, mounts = start.checkup, [x.target for x in start.config.mounts if not x.read_only]
        if checkup is None or set(checkup.unwritable) - set(mounts):
            self._doubted = True
            return
        for target in mounts:
            if target in checkup.unwritable:
                self._unwritable_mounts[target] = about_mount(target, start.uid)
            else:
                self._unwritable_mounts.pop(target, None)
        # A profile's limits or a project's image say nothing about the others.
        if start.config is self._launcher.config and not start.own_image:
            self._pass(checkup)

    def _pass(self, checkup: Checkup) -> None:
        self._result, self._retry_s = checkup, _FIRST_RETRY_S
        self._due_at = time.monotonic() + _FRESH_S

    async def _check(self, memory: Path) -> None:
        # A routine check does not take the last slot from a session.
        if isinstance(self._result, Checkup) and not self._doubted and self._states.free_slots <= 1:
            return
        checkup: Checkup | None = None
        try:
            checkup = await self._try_sandbox()
        except OverCapacity:
            # Other sandboxes take all the room. Each passed its checkup when it was started.
            self._full, self._doubted, self._checked_at = True, False, time.monotonic()
            self._due_at = self._checked_at + _LAST_RETRY_S  # In a cluster, each try makes claims.
            return
        except Exception as error:
            if not isinstance(error, CallgateError):
                log.exception("sandbox.check_crashed")
                error = Unavailable("The gateway met an internal error; its log has the details.")
            self._result, self._due_at = error.detail, time.monotonic() + self._retry_s
            self._retry_s = min(2 * self._retry_s, _LAST_RETRY_S)
        else:
            self._pass(checkup)
        self._doubted, self._checked_at = False, time.monotonic()
        await asyncio.to_thread(_remember, memory, checkup)

    async def _try_sandbox(self) -> Checkup:
        workspace, rules = Workspace(new_id("ws"), DEFAULT_TENANT, fresh=True), BoundaryRules()
        session = Session(new_id("ses"), DEFAULT_TENANT, "readiness", workspace, Mode.PLAN)
        self._states.reserve(session.id)
        with self._launcher.checking(session, self._config):
            try:
                sandbox = self._sandboxes.open(session)
                await self._launcher.equip(session, rules)
                starting = self._launcher.spawn(sandbox.ensure(rules))
                checkup = (await asyncio.shield(starting)).runner.checkup
            finally:
                await asyncio.shield(self._launcher.spawn(self._discard(session)))
        assert checkup
        # Its user may not be that of any workspace which uses the mounts.
        if own := set(checkup.unwritable) - {mount.target for mount in self._config.mounts}:
            raise Unavailable(
                f"A sandbox cannot write in {visible(', '.join(sorted(own)))}: check the free "
                "space and the permissions of sandbox.data_dir, and of the engine's volumes."
            )
        return checkup

    async def _discard(self, session: Session) -> None:
        await self._sandboxes.release(session.id)
        with suppress(Unavailable):  # A sweep drops it, since it is empty.
            await self._sandboxes.delete_workspace(session.workspace)

    def _memory(self, others: Sequence[Finding]) -> Path:
        """Its name covers the engine, its version and the image, which those findings give."""
        parts = (
            [each.message for each in others if each.part != "toolchain" and not each.pending],
            self._config.model_dump_json(include=_DECIDING),
            (_version(), os.geteuid(), os.uname().release, _device(self._data_dir)),
        )
        name = hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
        return _memory_folder() / name


def _memory_folder() -> Path:
    return platformdirs.user_cache_path("callgate") / "checkups"


@cache
def _version() -> str:
    return version("callgate")


@cache
def _device(folder: Path) -> int | None:
    with suppress(OSError):
        return folder.stat().st_dev
    return None


def _recall(memory: Path) -> Checkup | None:
    with suppress(OSError, ValueError):
        if time.time() - memory.stat().st_mtime < _REMEMBERED_S:
            return Checkup.model_validate_json(memory.read_bytes())
    return None


def _remember(memory: Path, checkup: Checkup | None) -> None:
    """Without a cache, each start makes its own check."""
    with suppress(OSError):
        if checkup is None:
            memory.unlink()
            return
        memory.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(memory, checkup.model_dump_json())
        for other in memory.parent.iterdir():
            if time.time() - other.stat().st_mtime > _REMEMBERED_S:
                other.unlink()
