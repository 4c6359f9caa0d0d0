"""Finds out by experiment which of this machine's files an engine can mount.

An address proves nothing: a Unix socket may lead to a VM, and a remote host may have a folder of
its own at the same path.
"""

import asyncio
import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from docker.errors import APIError

from gateway.core.errors import Unavailable
from gateway.host.system import boot_id
from gateway.sandboxes.backends.docker.engine import Engine
from gateway.sandboxes.backends.docker.requests import INSPECTED, inspecting_request
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.mounts.storage import write_atomically

_OTHER_OWNER = 65
_OTHER_FILE = 66
_NO_STAT = 67
_COMPARE = f"""
command -v stat || exit {_NO_STAT}
read -r boot < /proc/sys/kernel/random/boot_id
[ "$boot" = "$1" ] && [ "$(stat -c %d:%i {INSPECTED})" = "$2" ] || exit {_OTHER_FILE}
[ "$(stat -c %u {INSPECTED})" = "$3" ] || exit {_OTHER_OWNER}
"""


@dataclass(frozen=True, slots=True)
class Sight:
    # The engine mounts the very same inode, so events, locks and stamps mean the same on each side.
    same_file: bool
    same_owner: bool = False


class Sharing:
    """Methods raise Unavailable or OSError."""

    def __init__(self, engine: Engine, info: Mapping[str, object]) -> None:
        self._engine = engine
        # Two engines on one machine can have the same ID.
        self._engine_id = [info.get(key) for key in ("ID", "Name", "DockerRootDir")]
        # An engine on another kernel is on another machine, and needs no experiment.
        self._boot_id = boot_id() if info.get("KernelVersion") == os.uname().release else None
        self._sights: dict[Path, Sight] = {}
        # By path and inode.
        self._mountable: set[tuple[Path, int]] = set()
        self._lock = asyncio.Lock()

    def known(self, folder: Path) -> Sight | None:
        return self._sights.get(folder) if self._boot_id else Sight(same_file=False)

    async def sight(self, folder: Path, config: SandboxConfig) -> Sight:
        """For one of the gateway's own folders. The answer never changes."""
        if sight := self.known(folder):
            return sight
        note, proof, is_noted = await asyncio.to_thread(self._note_on, folder)
        if is_noted:
            return self._sights.setdefault(folder, Sight(same_file=True, same_owner=True))
        image = await self._engine.image(config)
        async with self._lock:
            if folder not in self._sights:
                self._sights[folder] = sight = await self._compare(folder, image)
                if sight.same_owner:
                    with suppress(OSError):
                        await asyncio.to_thread(write_atomically, note, proof)
        return self._sights[folder]

    def _note_on(self, folder: Path) -> tuple[Path, str, bool]:
        """The file that spares a later gateway the probe, its due text, and whether it has it."""
        status, note = folder.stat(), folder.with_name(f"{folder.name}.shared")
        inode = (status.st_dev, status.st_ino, status.st_uid)
        proof = ascii((self._boot_id, self._engine_id, str(folder), inode))
        return note, proof, note.exists() and note.read_text() == proof

    async def can_mount(self, source: Path, config: SandboxConfig) -> bool:
        """Whether a mount of that path would give this machine's files, by any means."""
        key = source, (await asyncio.to_thread(source.stat)).st_ino
        if key not in self._mountable:
            image = await self._engine.image(config)
            is_local = self._boot_id and (await self._compare(source, image)).same_file
            if not (is_local or await self._sees_a_new_file(source, image)):
                return False
            self._mountable.add(key)
        return True

    async def _compare(self, path: Path, image: str) -> Sight:
        status = await asyncio.to_thread(path.stat)
        ours = (str(self._boot_id), f"{status.st_dev}:{status.st_ino}", str(status.st_uid))
        code = await self._inspect(path, image, _COMPARE, ours)
        if code not in (None, 0, _OTHER_OWNER, _OTHER_FILE):
            # It says nothing of the engine, and the answer decides where every session's home is.
            raise Unavailable(
                f"The engine's files could not be checked (exit code {code}): "
                "the image needs sh and coreutils."
            )
        return Sight(same_file=code in (0, _OTHER_OWNER), same_owner=code == 0)

    async def _sees_a_new_file(self, source: Path, image: str) -> bool:
        """As an engine does through a VM's file sharing, or on a network file system."""
        text = secrets.token_hex(16)
        if (file := await asyncio.to_thread(_write_near, source, text)) is None:
            return False
        try:
            return await self._inspect(file, image, f'[ "$(cat {INSPECTED})" = "$1" ]', [text]) == 0
        finally:
            await asyncio.to_thread(file.unlink, missing_ok=True)

    async def _inspect(
        self, path: Path, image: str, script: str, arguments: Sequence[str]
    ) -> int | None:
        """The script's exit code, or None if the engine will not mount the path."""
        with suppress(Unavailable):
            return await self._run(path, image, script, arguments)
        # Engines word that refusal in many ways. It is believed only if the same container runs
        # without the mount, and is then refused again with it.
        await self._run(None, image, "true", ())
        try:
            return await self._run(path, image, script, arguments)
        except Unavailable as error:
            if isinstance(error.__cause__, APIError):
                return None
            raise

    async def _run(
        self, path: Path | None, image: str, script: str, arguments: Sequence[str]
    ) -> int:
        request = inspecting_request(path, image, script, arguments)
        async with self._engine.job(request, "probe") as job:
            if (code := await self._engine.run(job)) > 128:
                raise Unavailable("A container that checks the engine's files was killed.")
        return code


def _write_near(source: Path, text: str) -> Path | None:
    """Makes a file in the nearest folder that allows it, from `source` upwards."""
    for folder in (source, *source.parents):
        file = folder / f".callgate-probe-{secrets.token_hex(8)}"
        with suppress(OSError), file.open("x") as opened:
            os.fchmod(opened.fileno(), 0o644)
            opened.write(text)
            return file
    return None
