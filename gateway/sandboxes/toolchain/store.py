"""The folder of installed tools, which a user's gateways share and every sandbox can read."""

import asyncio
import errno
import json
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from gateway.core.text import shorten, visible
from gateway.sandboxes.backends.base import Mount
from gateway.sandboxes.config import TOOLCHAIN_DIR
from gateway.sandboxes.disk.levels import Level
from gateway.sandboxes.disk.measures import Space
from gateway.sandboxes.mounts.storage import write_atomically
from gateway.sandboxes.toolchain.environment import PROFILE_SCRIPT, PROGRAMS
from gateway.sandboxes.toolchain.tools import Tool

log = structlog.get_logger()

_INSTALLER = Path(__file__).with_name("installer.py")
_RETRY_AFTER_S = 60


@dataclass(eq=False, slots=True)
class Install:
    tool: Tool
    # Its folder, as a sandbox sees it.
    target: str
    ready: bool = False
    progress: str = "starting"
    # Why the last try failed. It stays while another is under way.
    failure: str | None = None
    retry_at: float = 0
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def pending(self) -> bool:
        return not self.ended.is_set()


class Store:
    def __init__(
        self, folder: Path, channel: str, machine: str, min_free_mb: int | None = None
    ) -> None:
        """`machine` is the engine's processor, as `uname -m` names it."""
        self.installs: dict[Tool, Install] = {}
        # Goes up whenever an install ends.
        self.generation = 0
        self._folder = folder
        self._installed = folder / "installed"
        self._channel = channel
        self._machine = machine
        self._min_free_mb = min_free_mb
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    def mounts(self) -> tuple[Mount, ...]:
        """Makes the folders. It blocks, and may raise OSError.

        All tools share one mount, so a new one reaches a running sandbox without a restart.
        """
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for part in ("installed", "drafts", "downloads"):
            (self._folder / part).mkdir(exist_ok=True)
            if (self._folder / part).is_symlink():
                raise OSError(errno.ELOOP, f"{self._folder / part} is a symlink")
        self._installed.chmod(0o755)
        profile = self._folder / "profile.sh"
        if not profile.exists() or profile.read_text() != PROFILE_SCRIPT:
            write_atomically(profile, PROFILE_SCRIPT)
        return (
            Mount(str(self._installed), TOOLCHAIN_DIR, read_only=True),
            Mount(str(profile), "/etc/profile.d/callgate-toolchain.sh", read_only=True),
        )

    def want(self, tool: Tool) -> Install:
        """Starts to install it, unless it is there, is on its way, or has only just failed."""
        name = tool.folder_name(self._channel, self._machine)
        install = self.installs.get(tool)
        if install is None:
            install = self.installs[tool] = Install(tool, f"{TOOLCHAIN_DIR}/{name}")
        elif install.pending:
            return install
        # Another gateway may have installed it since, or the user deleted it.
        install.ready = (self._installed / name).is_dir()
        if install.ready or self._closed or time.monotonic() < install.retry_at:
            install.ended.set()
        else:
            install.ended.clear()
            self._tasks.add(task := asyncio.create_task(self._install(install, name)))
            task.add_done_callback(self._tasks.discard)
        return install

    async def aclose(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for install in self.installs.values():
            install.ended.set()

    async def _install(self, install: Install, name: str) -> None:
        log.info("toolchain.installing", packages=install.tool.specs)
        try:
            await asyncio.to_thread(self.mounts)
            # Tools are never removed, and a workspace's manifests decide which are installed.
            space = await asyncio.to_thread(Space.at, self._folder)
            if Level.of(space, self._min_free_mb).pressing:
                raise OSError(errno.ENOSPC, "its disk is nearly full")
            failure = await self._run_installer(install, name)
        except OSError as error:
            failure = f"{self._folder} cannot hold it ({error.strerror}): set sandbox.toolchain_dir"
        install.ready, install.failure = failure is None, failure
        if failure:
            install.retry_at = time.monotonic() + _RETRY_AFTER_S
            log.warning("toolchain.not_installed", packages=install.tool.specs, reason=failure)
        self.generation += 1
        install.ended.set()

    async def _run_installer(self, install: Install, name: str) -> str | None:
        """Returns why it failed."""
        job = {
            "channel": self._channel,
            "platform": "linux-64" if self._machine == "x86_64" else f"linux-{self._machine}",
            "specs": install.tool.specs,
            "exposed": None if install.tool.whole else install.tool.packages,
            "programs": PROGRAMS,
            "target": install.target,
            "folder": str(self._installed / name),
            "draft": str(self._folder / "drafts" / name),
            "lock": str(self._folder / "drafts" / f"{name}.lock"),
            "downloads": str(self._folder / "downloads"),
        }
        # The gateway may have been started in a workspace, whose files must not be imported.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", _INSTALLER, json.dumps(job)),
            cwd=self._folder,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        assert process.stdout and process.stderr
        errors = asyncio.create_task(process.stderr.read())
        try:
            async for line in process.stdout:
                install.progress = line.decode(errors="replace").strip() or install.progress
        except BaseException:
            with suppress(ProcessLookupError):
                process.kill()
            raise
        finally:
            code, said = await process.wait(), (await errors).decode(errors="replace")
        reason = said.strip().rpartition("\n")[2] or f"the installer exited with {code}"
        return shorten(visible(reason), 400).rstrip(".") if code else None
