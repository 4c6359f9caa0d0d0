"""Makes, fills, mounts and removes an engine's named volumes."""

import os
import posixpath
import stat
import tarfile
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from docker.errors import APIError, NotFound
from docker.utils import version_gte

from gateway.sandboxes.backends.base import Mount, VolumeMount
from gateway.sandboxes.backends.docker.engine import Engine
from gateway.sandboxes.mounts.rules import within

_SUBPATHS_SINCE = "1.45"


@dataclass(frozen=True, slots=True)
class Volume:
    name: str
    labels: Mapping[str, str]
    # Where the engine keeps it, on the engine's machine.
    location: str
    # Tells it from an earlier volume of the same name.
    created: str


class NamedVolumes:
    """Methods raise Unavailable."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._api = engine.api

    async def exists(self, name: str) -> bool:
        def look() -> bool:
            with suppress(NotFound):
                return bool(self._api.inspect_volume(name))
            return False

        return await self._engine.call(look)

    async def ensure(self, name: str, labels: Mapping[str, str]) -> Volume:
        options = self._engine.traits.volume_options
        create = partial(self._api.create_volume, name, driver_opts=options, labels=dict(labels))
        return _volume(await self._engine.call(create))

    async def starting_with(self, prefix: str) -> list[Volume]:
        """By name, since an engine makes a missing volume again for a mount, without its labels."""
        found = await self._engine.call(lambda: self._api.volumes({"name": prefix}))
        return [_volume(each) for each in found["Volumes"] or () if each["Name"].startswith(prefix)]

    async def remove(self, name: str) -> None:
        """Leaves it if a container still has it."""

        def remove() -> None:
            try:
                self._api.remove_volume(name)
            except APIError as error:
                if error.status_code not in (404, 409):
                    raise

        await self._engine.call(remove)

    def part_of(self, volume: Volume, path: str, target: str) -> Mount:
        """A read-only mount of one file or folder, in a volume that no sandbox can write."""
        if version_gte(self._api.api_version, _SUBPATHS_SINCE):
            return VolumeMount(volume.name, target, read_only=True, subpath=path)
        return Mount(f"{volume.location}/{path}", target, read_only=True)

    async def has_file(self, job: str, path: str) -> bool:
        def look() -> bool:
            with suppress(NotFound):
                return bool(b"".join(self._api.get_archive(job, path)[0]))
            return False

        return await self._engine.call(look)

    async def upload(self, job: str, into: str, files: Mapping[str, Path], seen_at: str) -> None:
        """Copies files and folders, in order and under these names. The job need not have run.

        `seen_at` is where sandboxes mount the volume that the job has at `into`.
        """

        def upload() -> None:
            # The system's temporary folder may be small, or held in memory.
            with tempfile.TemporaryFile(dir=next(iter(files.values())).parent) as archive:
                with tarfile.open(fileobj=archive, mode="w") as tar:
                    for name, path in files.items():
                        _add(tar, name, path, seen_at)
                archive.seek(0)
                self._api.put_archive(job, into, archive)

        await self._engine.call(upload)


def _volume(described: Mapping[str, object]) -> Volume:
    labels = described.get("Labels")
    name, location, created = (str(described.get(k)) for k in ("Name", "Mountpoint", "CreatedAt"))
    return Volume(name, labels if isinstance(labels, dict) else {}, location, created)


def _add(tar: tarfile.TarFile, name: str, path: Path, seen_at: str) -> None:
    """Follows no link, and opens only regular files."""
    waiting = [(name, path)]
    while waiting:
        name, path = waiting.pop()
        entry = tar.gettarinfo(path, name)
        if entry is None or entry.isdev():
            continue
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        if not entry.isdir():  # It is root's until the job has run.
            entry.mode &= ~(stat.S_ISUID | stat.S_ISGID)
        if entry.issym():  # Docker refuses an archive with a relative link that leads out of it.
            target = posixpath.join(seen_at, posixpath.dirname(name), entry.linkname)
            if not within(target := posixpath.normpath(target), seen_at):
                entry.linkname = target
        needs = os.R_OK | os.X_OK if entry.isdir() else os.R_OK
        if not (entry.issym() or os.access(path, needs)):
            path.chmod(entry.mode | stat.S_IRUSR | (stat.S_IXUSR if entry.isdir() else 0))
        if entry.isreg():
            with path.open("rb") as content:
                tar.addfile(entry, content)
        else:
            tar.addfile(entry)
        if entry.isdir():
            waiting += [(f"{name}/{child.name}", child) for child in path.iterdir()]
