"""Homes, kept workspaces and mask sources: folders that only the gateway's user can reach.

They are plain folders because the gateway must scan and watch them, which without root it
cannot do in a Docker volume. Everything here blocks, except working out a path.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from gateway.core.errors import Unavailable
from gateway.core.sessions import Workspace
from gateway.sandboxes.backends.base import Mount, User
from gateway.sandboxes.sync.folders import CopyFolders
from gateway.store.base_locks import locked
from gateway.store.contents import ChangeStorage, Contents
from gateway.store.secret_file import read_secret

_ORDINARY_USER = User(1000, 1000)


class Storage:
    def __init__(self, data_dir: Path, gateway_id: str) -> None:
        self.data_dir = data_dir.resolve()
        self._root = self.data_dir / _folder_name(gateway_id)
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for part in (
            "homes",
            "workspaces",
            "masks",
            "users",
            "links",
            "contents",
            "journals",
            "copies",
            "idle-copies",
            "stages",
            "ended-stages",
        ):
            (self._root / part).mkdir(exist_ok=True)
        for sealed in (False, True):
            folder = self.mask(is_dir=True, sealed=sealed)
            folder.mkdir(exist_ok=True)
            folder.chmod(0 if sealed else 0o555)
            file = self.mask(is_dir=False, sealed=sealed)
            file.touch()
            file.chmod(0 if sealed else 0o444)
        contents = Contents(self._root / "contents")
        self.ended_stages = self._root / "ended-stages"
        journals = self._root / "journals"
        self.changes = ChangeStorage(contents, journals, self.workspace)
        self.copies = CopyFolders(
            lambda session_id: self._root / "copies" / _folder_name(session_id),
            self._root / "idle-copies",
            _make_for,
            lambda folder: fixture_memory(self.link_memory(folder)),
            partial(locked, journals, shared=True),
        )
        # A random id shows whether two replicas share this storage. A path would not: two
        # containers can have different folders at one path, and a folder can be moved.
        self.identity_file = self._root / "identity"
        self.identity = read_secret(self.identity_file, lambda: secrets.token_hex(16))

    def mask(self, *, is_dir: bool, sealed: bool) -> Path:
        name = f"{'sealed' if sealed else 'empty'}-{'folder' if is_dir else 'file'}"
        return self._root / "masks" / name

    def home(self, session_id: str) -> Path:
        return self._root / "homes" / _folder_name(session_id)

    def stages(self, session_id: str) -> Path:
        return self._root / "stages" / _folder_name(session_id)

    def end_stages(self, session_id: str) -> None:
        """Sets them aside, since deleting is slow. Staged work is in change sets, not here."""
        stages = self.stages(session_id)
        for stage in stages.glob("*"):
            fixture_memory(self.link_memory(stage)).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            stages.rename(self.ended_stages / secrets.token_hex(8))

    def additional_stage(self, session_id: str, top: str, origin: Path) -> Path:
        return self.stages(session_id) / _folder_name(top, str(origin))

    def workspace(self, workspace: Workspace) -> Path:
        if workspace.stage is not None:
            return self.stages(workspace.stage) / "workspace"
        name = _folder_name(workspace.tenant, workspace.name)
        return workspace.host_path or self._root / "workspaces" / name

    def link_memory(self, folder: Path) -> Path:
        """The file that remembers the targets of the folder's masked symlinks."""
        return self._root / "links" / _folder_name(str(folder))

    def provide_workspace(self, workspace: Workspace) -> User:
        """Creates a kept one's folder, and returns the user that its sandboxes run as."""
        folder = self.workspace(workspace)
        if workspace.host_path is None:
            _make_for(folder, User(os.geteuid(), os.getegid()) if os.geteuid() else _ORDINARY_USER)
        if not folder.is_dir():
            raise Unavailable(f"The folder of the workspace {workspace.name!r} is missing.")
        status = folder.stat()
        return User(status.st_uid, status.st_gid)

    def provide_home(self, session_id: str, user: User) -> None:
        _make_for(self.home(session_id), user)

    def identity_mounts(self, user: User) -> list[Mount]:
        mounts = []
        for name, text in user.account_files().items():
            path = self._root / "users" / f"{name}-{user.uid}-{user.gid}"
            if not path.exists():
                write_atomically(path, text)
            mounts.append(Mount(str(path), f"/etc/{name}", read_only=True))
        return mounts

    def sessions_with_homes(self) -> set[str]:
        homes = set((self._root / "homes").iterdir())
        named = {home.name.rpartition(".")[0] for home in homes}
        return {session_id for session_id in named if self.home(session_id) in homes}

    def drop_empty_workspaces(self, in_use: Collection[Path]) -> None:
        """An empty workspace is created again when it is needed, so this loses nothing."""
        for folder in (self._root / "workspaces").iterdir():
            if folder not in in_use:
                with suppress(OSError):
                    folder.rmdir()

    def delete(self, folder: Path) -> bool:
        """Returns False if something is left that this user cannot remove."""
        for memory in (self.link_memory(folder), fixture_memory(self.link_memory(folder))):
            memory.unlink(missing_ok=True)
        with suppress(RecursionError):
            shutil.rmtree(folder, ignore_errors=True)
        return not folder.exists()


def fixture_memory(link_memory: Path) -> Path:
    return link_memory.with_name(f"{link_memory.name}.fixtures")


def write_atomically(path: Path, text: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text)
        os.fchmod(draft.fileno(), 0o644)
    os.replace(draft.name, path)


def _make_for(folder: Path, user: User) -> None:
    folder.mkdir(exist_ok=True)
    if folder.stat().st_uid == user.uid:
        return
    if os.geteuid() == 0:
        os.chown(folder, user.uid, user.gid)
    else:
        folder.chmod(0o777)  # Nobody else on the host gets past the folders above it.


def _folder_name(*parts: str) -> str:
    """A readable name, with a hash that keeps it unique whatever characters were dropped."""
    digest = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', '-'.join(parts))[-48:].strip('-')}.{digest}"
