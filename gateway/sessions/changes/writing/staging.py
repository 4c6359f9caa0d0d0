"""Makes a file, link or folder under a temporary name, complete with its owner, mode and time."""

import errno
import hashlib
import os
import stat
import time
from collections.abc import Callable
from functools import partial

from gateway.core.changes import NotApplied, Version
from gateway.host import system
from gateway.sessions.changes.writing.paths import named
from gateway.sessions.changes.writing.renames import Entry
from gateway.sessions.changes.writing.tree import FOLDER_FLAGS, Tree
from gateway.store.contents import Contents, pieces_of, write_all

_LONGEST_LINK = 4095
_LATEST_NS = 2**63 - 1


def stage(
    tree: Tree, contents: Contents, slot: str, path: str, version: Version, *, flush: bool
) -> None:
    """Makes at `slot` what is meant for `path`."""
    replaced = tree.status(path)
    if replaced and (version.kind != "file" or not stat.S_ISREG(replaced.st_mode)):
        replaced = None
    entry = tree.writable(slot)
    owner = (replaced.st_uid, replaced.st_gid) if replaced else _new_owner(tree, slot, entry)
    if version.kind == "link":
        os.symlink(_link_target(contents, path, version), entry.name, dir_fd=entry.folder)
        _own(partial(os.chown, entry.name, dir_fd=entry.folder, follow_symlinks=False), *owner)
        _date(partial(os.utime, entry.name, dir_fd=entry.folder, follow_symlinks=False), version)
        return
    if version.kind == "folder":
        os.mkdir(entry.name, 0o700, dir_fd=entry.folder)
        fd = os.open(entry.name, FOLDER_FLAGS, dir_fd=entry.folder)
    else:
        fd = os.open(entry.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=entry.folder)
    try:
        mode = version.mode & 0o777
        if version.kind == "folder":
            # It has yet to be filled. A set-group-id bit here came from the base's own folder.
            mode |= stat.S_IRWXU | os.fstat(fd).st_mode & stat.S_ISGID
        else:
            _fill(fd, contents, path, version)
            _date(partial(os.utime, fd), version)
        _own(partial(os.fchown, fd), *owner)
        if replaced:
            _keep_attributes(tree, path, fd)
        _if_supported(partial(os.fchmod, fd, mode))
        if flush:
            system.flush(fd)
    finally:
        os.close(fd)


def _fill(fd: int, contents: Contents, path: str, version: Version) -> None:
    try:
        source = os.open(contents.path(version.digest), os.O_RDONLY)
    except FileNotFoundError:
        raise _gone(path) from None
    hashed = hashlib.sha256()
    try:
        for piece in pieces_of(source):
            hashed.update(piece)
            write_all(fd, piece)
    finally:
        os.close(source)
    if hashed.hexdigest() != version.digest:
        raise _gone(path)


def _link_target(contents: Contents, path: str, version: Version) -> bytes:
    try:
        fits = 0 < os.stat(contents.path(version.digest)).st_size <= _LONGEST_LINK
        if fits and b"\0" not in (target := contents.read(version.digest)):
            return target
    except FileNotFoundError:
        raise _gone(path) from None
    raise NotApplied(f"The link {named([path])} has a target that no link can have.")


def _gone(path: str) -> NotApplied:
    return NotApplied(f"The content for {named([path])} is no longer stored, or is damaged.")


def _new_owner(tree: Tree, slot: str, entry: Entry) -> tuple[int, int]:
    if not tree.as_root:
        return -1, -1
    owner = tree.owner(slot)
    return owner.uid, -1 if os.fstat(entry.folder).st_mode & stat.S_ISGID else owner.gid


def _own(chown: Callable[[int, int], None], uid: int, gid: int) -> None:
    # An ordinary user cannot give a file away, but may be able to keep its group.
    if (uid, gid) != (-1, -1) and not _if_supported(partial(chown, uid, gid)):
        _if_supported(partial(chown, -1, gid))


def _date(utime: Callable[..., None], version: Version) -> None:
    if version.mtime_ns:
        mtime_ns = max(-_LATEST_NS, min(version.mtime_ns, _LATEST_NS))
        _if_supported(partial(utime, ns=(time.time_ns(), mtime_ns)))


def _keep_attributes(tree: Tree, path: str, fd: int) -> None:
    try:
        replaced = tree.open_file(path)
    except OSError:
        return
    try:
        system.copy_attributes(replaced, fd)
    finally:
        os.close(replaced)


def _if_supported(change: Callable[[], None]) -> bool:
    """Not every file system has owners, modes and attributes, or lets this user set them."""
    try:
        change()
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise
        return False
    return True
