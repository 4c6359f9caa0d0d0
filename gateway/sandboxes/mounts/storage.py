"""Where a keeper has kept workspaces, stages, change sets and the notes on copies.

They are plain folders, which only the keeper's user can reach. Everything here blocks, except
making a `Storage` and working out a path.
"""

import os
import secrets
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.core.errors import Unavailable
from gateway.core.sessions import Workspace
from gateway.sandboxes.backends.base import Mount, User
from gateway.sandboxes.disk.walking import remove_tree
from gateway.sandboxes.mounts.folder_names import fixture_memory, folder_name, link_memory
from gateway.sandboxes.sync.base_tree import Base
from gateway.sandboxes.sync.folders import CopyFolders
from gateway.store.contents import ChangeStorage, Contents
from gateway.store.secret_file import read_secret

_ORDINARY_USER = User(1000, 1000)
_PARTS = (
    *("homes", "workspaces", "masks", "users", "links", "contents", "journals"),
    *("copies", "idle-copies", "stages", "ended-stages"),
)


@dataclass(frozen=True, slots=True)
class Storage:
    """It holds only paths, so it can be sent to a keeper in another process."""

    root: Path
    # If the storage serves one workspace, as a claim does: that workspace's folder.
    only_workspace: Path | None = None

    @classmethod
    def of_gateway(cls, data_dir: Path, gateway_id: str) -> "Storage":
        return cls(data_dir / folder_name(gateway_id))

    def make(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for part in _PARTS:
            (self.root / part).mkdir(exist_ok=True)
        for sealed in (False, True):
            folder = self.mask(is_dir=True, sealed=sealed)
            folder.mkdir(exist_ok=True)
            folder.chmod(0 if sealed else 0o555)
            file = self.mask(is_dir=False, sealed=sealed)
            file.touch()
            file.chmod(0 if sealed else 0o444)

    @property
    def changes(self) -> ChangeStorage:
        contents = Contents(self.root / "contents")
        return ChangeStorage(contents, self.copies.journals, self.workspace)

    @property
    def copies(self) -> CopyFolders:
        return CopyFolders(self.root, inheritable=self.only_workspace is None)

    @property
    def ended_stages(self) -> Path:
        return self.root / "ended-stages"

    @property
    def identity_file(self) -> Path:
        return self.root / "identity"

    def read_identity(self) -> str:
        """A random id, which shows whether two replicas share this storage.

        A path would not: two containers can have different folders at one path, and a folder can
        be moved.
        """
        return read_secret(self.identity_file, lambda: secrets.token_hex(16))

    def mask(self, *, is_dir: bool, sealed: bool) -> Path:
        name = f"{'sealed' if sealed else 'empty'}-{'folder' if is_dir else 'file'}"
        return self.root / "masks" / name

    def home(self, session_id: str) -> Path:
        return self.root / "homes" / folder_name(session_id)

    def stages(self, session_id: str) -> Path:
        return self.root / "stages" / folder_name(session_id)

    def end_stages(self, session_id: str) -> None:
        """Sets them aside, since deleting is slow. Staged work is in change sets, not here."""
        stages = self.stages(session_id)
        for stage in stages.glob("*"):
            fixture_memory(self.link_memory(stage)).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            stages.rename(self.ended_stages / secrets.token_hex(8))

    def additional_stage(self, session_id: str, top: str, origin: Path) -> Path:
        return self.stages(session_id) / folder_name(top, str(origin))

    def workspace(self, workspace: Workspace) -> Path:
        if workspace.stage is not None:
            return self.stages(workspace.stage) / "workspace"
        name = folder_name(workspace.tenant, workspace.name)
        return self.only_workspace or workspace.host_path or self.root / "workspaces" / name

    def link_memory(self, folder: Path) -> Path:
        return link_memory(self.root, folder)

    def provide_workspace(self, workspace: Workspace) -> User:
        """Creates a kept one's folder, and returns the workspace's owner."""
        folder = self.workspace(workspace)
        if workspace.host_path is None:
            make_for(folder, User(os.geteuid(), os.getegid()) if os.geteuid() else _ORDINARY_USER)
        if not folder.is_dir():
            raise Unavailable(f"The folder of the workspace {workspace.name!r} is missing.")
        status = folder.stat()
        return User(status.st_uid, status.st_gid)

    def provide_home(self, session_id: str, user: User) -> None:
        _give(self.home(session_id), user)

    def provide_trees(self, session_id: str, bases: Sequence[Base]) -> None:
        """Makes the sandbox's own files beside the notes on them, for it to mount from here."""
        folder, user = self.copies.of(session_id), sandbox_user(bases[0].user)
        folder.owner_file.unlink(missing_ok=True)
        _give(folder.cache, user)
        for base in bases:
            if (tree := folder.tree(base.top)).exists():
                _give(tree, user)
            else:
                for path in (Path(), *base.folders_above_mounts()):
                    make_for(tree / path, user)

    def identity_mounts(self, user: User) -> list[Mount]:
        mounts = []
        for name, text in user.account_files().items():
            path = self.root / "users" / f"{name}-{user.uid}-{user.gid}"
            if not path.exists():
                write_atomically(path, text)
            mounts.append(Mount(str(path), f"/etc/{name}", read_only=True))
        return mounts

    def homes(self) -> set[Path]:
        return set((self.root / "homes").iterdir())

    def sessions_with_homes(self) -> set[str]:
        homes = self.homes()
        named = {home.name.rpartition(".")[0] for home in homes}
        return {session_id for session_id in named if self.home(session_id) in homes}

    def drop_empty_workspaces(self, in_use: Collection[Path]) -> None:
        """An empty workspace is created again when it is needed, so this loses nothing."""
        for folder in (self.root / "workspaces").iterdir():
            if folder not in in_use:
                with suppress(OSError):
                    folder.rmdir()

    def delete(self, folder: Path) -> bool:
        """Returns False if something is left that this user cannot remove."""
        for memory in (self.link_memory(folder), fixture_memory(self.link_memory(folder))):
            memory.unlink(missing_ok=True)
        return remove_tree(str(folder))


def write_atomically(path: Path, text: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text)
        os.fchmod(draft.fileno(), 0o644)
    os.replace(draft.name, path)


def sandbox_user(owner: User) -> User:
    """Who runs the sandboxes of a workspace: its owner, but never root or root's group."""
    uid = owner.uid or os.geteuid() or _ORDINARY_USER.uid
    return User(uid, owner.gid or uid)


def _give(folder: Path, user: User) -> None:
    """What it holds may be another user's: the workspace's last owner, or a release's root."""
    if os.geteuid() == 0 and folder.exists() and folder.stat().st_uid != user.uid:
        # chown follows no link, goes to any depth, and changes the top last, so a crash repeats it.
        argv = ["chown", "-R", "-h", f"{user.uid}:{user.gid}", str(folder)]
        subprocess.run(argv, capture_output=True, check=False)
    make_for(folder, user)


def make_for(folder: Path, user: User) -> None:
    folder.mkdir(exist_ok=True)
    if folder.stat().st_uid == user.uid:
        return
    if os.geteuid() == 0:
        os.chown(folder, user.uid, user.gid)
    else:
        folder.chmod(0o777)  # Nobody else on the host gets past the folders above it.
