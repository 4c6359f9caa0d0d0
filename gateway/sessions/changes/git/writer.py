"""Writes in git folders as git does: under lock files, and by renaming finished drafts."""

import errno
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from gateway.core.changes import STAGING_PREFIX, NotApplied
from gateway.core.text import visible
from gateway.host.system import FEW, flush, flush_file_system
from gateway.sandboxes.git.folders import Spot, unless_absent
from gateway.sessions.changes.writing.owner import Owner
from gateway.store.contents import write_all

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW | os.O_CLOEXEC
_LOCK_WAIT_S = 2
_LOCK_POLL_S = 0.02
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EMLINK, errno.EXDEV)


class GitWriter:
    """Its temporary files are named after the change set, so a later try finds those of a crash.

    What it makes takes its permissions from the folder above, which suits a shared repository too.
    """

    def __init__(self, change_set_id: str) -> None:
        key = hashlib.sha256(change_set_id.encode()).hexdigest()[:20]
        self.prefix = f"{STAGING_PREFIX}git-{key}-"
        # It found a lock that an earlier try left.
        self.is_resuming = False
        self._signature = f"Callgate is applying {change_set_id}\n".encode()
        self._as_root = os.geteuid() == 0
        self._homes: set[Spot] = set()
        self._signed: dict[Spot, Spot] = {}
        self._locks: dict[Spot, Spot] = {}
        self._drafts = 0
        self._unflushed: dict[Spot, None] = {}
        self._deadline = time.monotonic() + _LOCK_WAIT_S

    def close(self) -> None:
        self.unlock()
        homes, self._homes, self._signed = self._homes, set(), {}
        for home in homes:
            self._sweep(home)

    def leave_git_folders(self) -> None:
        """So that no lock or draft moves with one."""
        self.unlock()
        for home in self._homes:
            if home.below:
                self._sweep(home)

    def draft(
        self,
        home: Spot,
        pieces: Iterable[bytes],
        *,
        read_only: bool = False,
        like: Spot | None = None,
    ) -> Spot:
        """It is no more open to others than the file that it is `like`."""
        draft, model = self.spare_name(home), like and like.status()
        mode = model.st_mode & 0o664 | 0o600 if model else 0o444 if read_only else 0o664
        self._create(draft, pieces, mode)
        self._unflushed[draft] = None
        return draft

    def spare_name(self, home: Spot) -> Spot:
        """Whatever is left under it is removed by `close`."""
        if home not in self._homes:
            self._sweep(home)
            self._homes.add(home)
        self._drafts += 1
        return home / f"{self.prefix}{self._drafts}"

    def lock(self, home: Spot, file: Spot) -> None:
        """A lock is a link to a signed file, so that no crash leaves one without its signature."""
        lock = Spot(file.root, f"{file.below}.lock")
        if lock in self._locks:
            return
        if home not in self._signed:
            self._signed[home] = self.spare_name(home)
            self._create(self._signed[home], [self._signature], 0o664)
        while not self._try_lock(self._signed[home], lock):
            if lock.read() == self._signature:
                self.is_resuming = True
                break
            if time.monotonic() > self._deadline:
                raise NotApplied(
                    f"Another git command holds {visible(lock.name)} outside the sandbox. If none "
                    "is running, the user must delete that file.",
                    may_pass=True,
                )
            time.sleep(_LOCK_POLL_S)
        self._locks[lock] = home

    def unlock(self, below: Spot | None = None) -> None:
        for lock in list(self._locks):
            if below is None or str(lock).startswith(f"{below}/"):
                self.remove(lock, self._locks.pop(lock))

    def move(self, source: Spot, target: Spot) -> None:
        self.make_folder(target.parent)
        if target.is_folder():
            # Git leaves empty folders where a ref's name once had more parts.
            self.unlock(below=target)
            self._remove_empty(target)
        with self._writable(source.parent) as old, self._writable(target.parent) as new:
            os.rename(source.name, target.name, src_dir_fd=old, dst_dir_fd=new)
        self._unflushed |= dict.fromkeys((source.parent, target.parent))

    def remove(self, file: Spot, home: Spot | None = None) -> None:
        """With `home`, folders that this empties go too, apart from those that git expects."""
        with unless_absent(), suppress(IsADirectoryError), self._writable(file.parent) as folder:
            os.unlink(file.name, dir_fd=folder)
            self._unflushed[file.parent] = None
        while home and (file := file.parent).below.startswith(f"{home.below}/"):
            if file.below[len(home.below) :] in ("/refs", "/refs/heads", "/refs/tags", "/info"):
                return
            if not self.remove_if_empty(file):
                return

    def remove_if_empty(self, folder: Spot) -> bool:
        with suppress(OSError), folder.parent.entered() as above:
            os.rmdir(folder.name, dir_fd=above)
            self._unflushed[folder.parent] = None
            return True
        return False

    def make_folder(self, folder: Spot) -> None:
        if not folder.below or folder.is_folder():
            return
        self.make_folder(folder.parent)
        with self._writable(folder.parent) as above:
            with suppress(FileExistsError):
                os.mkdir(folder.name, 0o700, dir_fd=above)
            with folder.entered() as made:
                self._hand_over(made, folder, os.fstat(above).st_mode & 0o2775 | 0o700)
        self._unflushed[folder.parent] = None

    def flush(self) -> None:
        """Makes all that it has done safe from a power cut."""
        spots, self._unflushed = self._unflushed, {}
        if len(spots) > FEW:
            for root in {spot.root for spot in spots}:
                with Spot(root).entered() as fd:
                    flush_file_system(fd)
            return
        for spot in spots:
            with unless_absent(), spot.parent.entered() as folder:
                fd = os.open(spot.name or ".", os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder)
                try:
                    flush(fd)
                finally:
                    os.close(fd)

    def _try_lock(self, signed: Spot, lock: Spot) -> bool:
        try:
            self.make_folder(lock.parent)
            try:
                with signed.parent.entered() as old, self._writable(lock.parent) as new:
                    os.link(
                        signed.name,
                        lock.name,
                        src_dir_fd=old,
                        dst_dir_fd=new,
                        follow_symlinks=False,
                    )
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
                self._create(lock, [self._signature], 0o664)
        except (FileExistsError, FileNotFoundError):  # Git also removes empty folders.
            return False
        return True

    def _create(self, file: Spot, pieces: Iterable[bytes], mode: int) -> None:
        with self._writable(file.parent) as folder:
            fd = os.open(file.name, _CREATE, 0o600, dir_fd=folder)
            try:
                self._hand_over(fd, file, os.fstat(folder).st_mode & mode)
                for piece in pieces:
                    write_all(fd, piece)
            finally:
                os.close(fd)

    def _hand_over(self, fd: int, spot: Spot, mode: int) -> None:
        if self._as_root:
            root = os.stat(spot.root)
            os.fchown(fd, root.st_uid, root.st_gid)
        with suppress(PermissionError):  # Some file systems have no modes.
            os.fchmod(fd, mode)

    @contextmanager
    def _writable(self, folder: Spot) -> Iterator[int]:
        with folder.entered() as fd:
            if self._as_root:
                root = os.stat(folder.root)
                if not Owner(root.st_uid, root.st_gid).may(os.W_OK | os.X_OK, fd):
                    raise NotApplied("The workspace's owner may not write in its git folder.")
            yield fd

    def _remove_empty(self, folder: Spot) -> None:
        for name, status in folder.listing().items():
            if stat.S_ISDIR(status.st_mode):
                self._remove_empty(folder / name)
        self.remove_if_empty(folder)

    def _sweep(self, home: Spot) -> None:
        with unless_absent(), home.entered() as folder:
            for name in os.listdir(folder):
                if name.startswith(self.prefix):
                    if (home / name).is_folder():
                        shutil.rmtree(name, dir_fd=folder)
                    else:
                        os.unlink(name, dir_fd=folder)
