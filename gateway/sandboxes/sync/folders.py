"""The folders of copies: one for each session, and idle ones for later sessions to inherit.

Each holds the notes on a copy. Its files are there too only if the sandbox mounts host folders.
The gateway makes them and deletes them, but opens no path that a sandbox could have written.
Everything here blocks, except working out a path.
"""

import hashlib
import json
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.core.sessions import Workspace
from gateway.sandboxes.mounts.folder_names import fixture_memory, folder_name, link_memory
from gateway.sandboxes.sync.base_tree import Base
from gateway.store.base_locks import locked

_MOST_IDLE = 8
_IDLE_S = 7 * 24 * 3600


@dataclass(frozen=True, slots=True)
class CopyFolder:
    path: Path

    @property
    def memory(self) -> Path:
        return self.path / "memory"

    @property
    def cache(self) -> Path:
        """For package managers."""
        return self.path / "cache"

    def tree(self, top: str) -> Path:
        return self.path / f"tree-{_digest(top)}"

    def own_folders(self) -> list[Path]:
        """Those of the cache and the trees that exist."""
        return [*self.path.glob(self.cache.name), *self.path.glob("tree-*")]

    @property
    def owner_file(self) -> Path:
        return self.path / "volumes"

    def volume_owner(self) -> str | None:
        """The id in the names of the copy's volumes, if its files are in an engine's."""
        with suppress(FileNotFoundError):
            return self.owner_file.read_text()
        return None

    def spoil(self) -> None:
        """No other session may inherit it."""
        (self.path / "key").unlink(missing_ok=True)

    def key(self) -> str | None:
        with suppress(FileNotFoundError):
            return (self.path / "key").read_text()
        return None


def inheritance_key(workspace: Workspace, bases: Sequence[Base], rules_key: str) -> str:
    places = [(str(b.folder), b.top, b.user.uid, b.user.gid, sorted(b.excluded)) for b in bases]
    return f"{_workspace_digest(workspace)}.{_digest(places, rules_key)}"


@dataclass(frozen=True, slots=True)
class CopyFolders:
    root: Path
    # False if a copy's files are deleted with its session.
    inheritable: bool = True

    @property
    def journals(self) -> Path:
        return self.root / "journals"

    @property
    def _idle(self) -> Path:
        return self.root / "idle-copies"

    def of(self, session_id: str) -> CopyFolder:
        return CopyFolder(self.root / "copies" / folder_name(session_id))

    def all(self) -> Iterator[CopyFolder]:
        """Those in use come twice, so that one which is renamed meanwhile is not missed."""
        for folder in (in_use := self.root / "copies", self._idle, in_use):
            paths = list(folder.iterdir())  # Finder leaves a .DS_Store.
            yield from (CopyFolder(path) for path in paths if path.name != ".DS_Store")

    def fixture_memory(self, base: Path) -> Path:
        return fixture_memory(link_memory(self.root, base))

    def holding(self, bases: Iterable[Path]) -> AbstractContextManager[None]:
        """While it is entered, no change set is applied to these bases."""
        return locked(self.journals, bases, shared=True)

    def provide(self, session_id: str, key: str) -> None:
        """Gives the session an idle copy with this key, or else a new one, unless it has one."""
        folder = self.of(session_id)
        if not self.inheritable:
            folder.path.mkdir(exist_ok=True)
        elif not folder.path.exists() and not self._inherit(folder, key):
            folder.path.mkdir(exist_ok=True)
            (folder.path / "key").write_text(key)

    def retire(self, session_id: str) -> None:
        """Makes the session's copy idle, if another may inherit it."""
        folder = self.of(session_id)
        if key := folder.key():
            os.utime(folder.path)
            folder.path.rename(self._idle / f"{key}.{secrets.token_hex(4)}")

    def expire(self, session_id: str) -> Path | None:
        """Leaves the session's copy to be deleted with the idle ones, and says where it is now."""
        with suppress(FileNotFoundError):
            return self._expire(self.of(session_id).path)
        return None

    def expire_oldest(self) -> Path | None:
        """Takes the idle copy that is least likely to be inherited out of use, to be deleted."""
        for _, path in reversed(self._newest_first()):
            with suppress(FileNotFoundError):
                if not path.name.startswith("expired"):
                    return self._expire(path)
        return None

    def expired(self, workspace: Workspace | None = None) -> list[Path]:
        """Takes idle copies out of use, to be deleted: all of a workspace's, if one is given."""
        idle, doomed = self._newest_first(), []
        for place, (changed, path) in enumerate(idle):
            if workspace:
                over = path.name.startswith(_workspace_digest(workspace))
            else:
                over = place >= _MOST_IDLE or time.time() - changed > _IDLE_S
            if over or path.name.startswith("expired"):
                with suppress(FileNotFoundError):
                    doomed.append(self._expire(path))
        return doomed

    def _expire(self, path: Path) -> Path:
        return path.rename(self._idle / f"expired-{secrets.token_hex(8)}")

    def _inherit(self, folder: CopyFolder, key: str) -> bool:
        for _, path in self._newest_first():
            if path.name.startswith(f"{key}."):
                with suppress(FileNotFoundError):  # Another session has just taken it.
                    path.rename(folder.path)
                    return True
        return False

    def _newest_first(self) -> list[tuple[float, Path]]:
        found = []
        with suppress(FileNotFoundError):
            for path in self._idle.glob("[!.]*"):  # Finder leaves a .DS_Store.
                with suppress(FileNotFoundError):
                    found.append((path.stat().st_mtime, path))
        return sorted(found, reverse=True)


def _workspace_digest(workspace: Workspace) -> str:
    return _digest(workspace.tenant, workspace.identity)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
