"""A sandbox's own files, as named volumes, for an engine that cannot mount the gateway's folders.

Volumes cannot be renamed, so each has an *owner* in its name. A copy's volumes are owned by the
random id in its folder, which moves with the folder from session to session. The others are owned
by the folder that stands for the session's home. A volume whose owner has gone is deleted, which
also clears up after a crash.
"""

import asyncio
import hashlib
import secrets
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.core.errors import Unavailable
from gateway.core.sessions import SANDBOX_HOME, WORKSPACE_ROOT
from gateway.sandboxes.backends.base import (
    GATEWAY_LABEL,
    SESSION_LABEL,
    Mount,
    VolumeMount,
)
from gateway.sandboxes.backends.docker.engine import Engine
from gateway.sandboxes.backends.docker.named_volumes import NamedVolumes, Volume
from gateway.sandboxes.backends.docker.requests import VOLUMES, filling_request
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.mounts.base_mounts import BaseMounts
from gateway.sandboxes.mounts.storage import Storage, write_atomically
from gateway.sandboxes.sync.folders import CopyFolder
from gateway.sandboxes.trees.copy_writes import remove_tree

_MASKS = {
    (True, False): "empty-folder",
    (True, True): "sealed-folder",
    (False, False): "empty-file",
    (False, True): "sealed-file",
}
# `fixed` has the account files and the masks. `own` is for a volume that is new, or another user's.
# An engine would follow a mask that is a link on its own machine, so `freeze` fails on one.
_FUNCTIONS = f"""\
set -e; umask 022; cd {VOLUMES}; user=$1; printf %s "$2" >fixed/passwd; printf %s "$3" >fixed/group
mkdir -p fixed/empty-folder fixed/sealed-folder; : >fixed/empty-file; : >fixed/sealed-file
chmod 0 fixed/sealed-*; rm -rf fixed/masks; mkdir fixed/masks
own() {{ [ "$(stat -c %u:%g "$1")" = "$user" ] || {{ mkdir -p "$@"; chown -Rh "$user" "$1"; }}; }}
make() {{ if [ "$2" = folder ]; then mkdir "$1"; else : >"$1"; fi; }}
hold() {{
    [ ! -L "home/$1" ] || rm "home/$1"
    [ -e "home/$1" ] || {{ make "home/$1" "$2"; chown -h "$user" "home/$1"; }}
}}
hide() {{ hold "$@"; make "fixed/masks/$1" "$([ ! -d "home/$1" ] || echo folder)"; }}
freeze() {{ hold "$@"; cp -RPp "home/$1" "fixed/masks/$1"; [ ! -L "fixed/masks/$1" ]; }}
"""


@dataclass(frozen=True, slots=True)
class _Wanted:
    # The end of its name, and its folder in the container that fills it.
    role: str
    owner: str
    # The path in the storage by which mounts name it.
    stands_for: Path | None
    folders: Sequence[Path] = ()


class SessionVolumes:
    """Methods raise Unavailable or OSError."""

    def __init__(self, engine: Engine, storage: Storage, identity: str, gateway_id: str) -> None:
        self._engine = engine
        self._volumes = NamedVolumes(engine)
        self._storage = storage
        self._gateway_id = gateway_id
        # Only this storage knows which owners exist, so no other may take these for its own.
        self._prefix = f"callgate-{_digest(identity)}-"

    async def provide(
        self, session_id: str, base: BaseMounts, mounts: Sequence[Mount], config: SandboxConfig
    ) -> list[Mount]:
        copy, home = self._storage.copies.of(session_id), self._storage.home(session_id)
        of_copy, of_home = await self._owner_of(copy), _digest(home.name)
        wanted = [_Wanted("home", of_home, home), _Wanted("cache", of_copy, copy.cache)]
        for each in base.bases:
            tree = copy.tree(each.top)
            wanted.append(_Wanted(tree.name, of_copy, tree, each.folders_above_mounts()))
        volumes = {}
        for volume in (*wanted, _Wanted("fixed", of_home, None)):
            labels = {GATEWAY_LABEL: self._gateway_id}
            labels |= {SESSION_LABEL: session_id} if volume.owner == of_home else {}
            name = self._name(volume.owner, volume.role)
            volumes[volume.role] = await self._volumes.ensure(name, labels)
        await self._fill(volumes, wanted, base, home, config)
        names = {str(each.stands_for): volumes[each.role].name for each in wanted}
        return [self._real(mount, base, names, volumes["fixed"]) for mount in mounts]

    async def of_home(self, session_id: str) -> list[Volume]:
        owner = _digest(self._storage.home(session_id).name)
        return await self._volumes.starting_with(self._name(owner, ""))

    async def of_copy(self, copy: CopyFolder) -> list[Volume]:
        owner = await asyncio.to_thread(copy.volume_owner)
        return await self._volumes.starting_with(self._name(owner, "")) if owner else []

    async def collect(self) -> bool:
        """Returns whether there were any volumes."""
        # An owner is on disk before its volumes exist, so they must be listed first.
        if not (found := await self._volumes.starting_with(self._prefix)):
            return False
        owners = await asyncio.to_thread(self._owners)
        for volume in found:
            if volume.name.removeprefix(self._prefix).partition("-")[0] not in owners:
                await self._volumes.remove(volume.name)
        return True

    def _owners(self) -> set[str | None]:
        homes = (_digest(home.name) for home in self._storage.homes())
        return {*homes, *(copy.volume_owner() for copy in self._storage.copies.all())}

    def _name(self, owner: str, role: str) -> str:
        return f"{self._prefix}{owner}-{role}"

    async def _owner_of(self, copy: CopyFolder) -> str:
        """A new one if the copy is not on this engine.

        Volumes that it left on another are then never used again. They would be out of date, and
        their files would pass for the sandbox's changes.
        """
        owner = await asyncio.to_thread(copy.volume_owner)
        if owner and await self._volumes.exists(self._name(owner, copy.tree(WORKSPACE_ROOT).name)):
            return owner
        for folder in await asyncio.to_thread(copy.own_folders):
            if not await asyncio.to_thread(self._storage.delete, folder):
                raise Unavailable(f"An earlier copy cannot be deleted: remove {folder}.")
        await asyncio.to_thread(write_atomically, copy.owner_file, owner := secrets.token_hex(8))
        return owner

    async def _fill(
        self,
        volumes: Mapping[str, Volume],
        wanted: Sequence[_Wanted],
        base: BaseMounts,
        home: Path,
        config: SandboxConfig,
    ) -> None:
        # The session began while its home was a host folder.
        moves = await asyncio.to_thread(lambda: any(home.iterdir()))
        user, accounts = base.user, base.user.account_files()
        request = filling_request(
            {role: volume.name for role, volume in volumes.items()},
            await self._engine.image(config),
            _FUNCTIONS + "\n".join(_steps(wanted, base, moves=moves)),
            (f"{user.uid}:{user.gid}", accounts["passwd"], accounts["group"]),
        )
        async with self._engine.job(request, "volumes", root_of=user) as job:
            if moves:
                await self._volumes.upload(job, f"{VOLUMES}/home", {".": home}, SANDBOX_HOME)
            if code := await self._engine.run(job):
                raise Unavailable(
                    f"The sandbox's volumes could not be prepared (exit code {code}): check that "
                    "the engine has free disk space, and that the image has coreutils."
                )
        if moves:
            await asyncio.to_thread(_empty, home)

    def _real(
        self, mount: Mount, base: BaseMounts, names: Mapping[str, str], fixed: Volume
    ) -> Mount:
        target = mount.target
        mask = next((each for each in base.home_masks if each.path == target), None)
        if mask and target != SANDBOX_HOME:
            part = f"masks/{Path(target).name}"
        elif mask and mask.hides:
            part = "empty-folder"
        elif mount.source in names:
            return VolumeMount(names[mount.source], target, mount.read_only)
        elif Path(mount.source).is_relative_to(self._storage.root):
            masks = {str(self._storage.mask(is_dir=d, sealed=s)): x for (d, s), x in _MASKS.items()}
            part = masks.get(mount.source) or Path(target).name
        else:
            return mount
        return self._volumes.part_of(fixed, part, target)


def _steps(wanted: Sequence[_Wanted], base: BaseMounts, *, moves: bool) -> Iterator[str]:
    if moves:
        yield 'chown -Rh "$user" home'
    for each in wanted:
        yield shlex.join(["own", each.role, *(f"{each.role}/{path}" for path in each.folders)])
    for mask in (each for each in base.home_masks if each.path != SANDBOX_HOME):
        kind = "folder" if mask.is_dir else "file"
        yield shlex.join(["hide" if mask.hides else "freeze", Path(mask.path).name, kind])


def _empty(home: Path) -> None:
    """The folder itself stays, since it owns the volumes."""
    for each in list(home.iterdir()):
        remove_tree(str(each))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
