"""A sandbox's view of the files: its mounts, laid over an almost empty read-only image."""

import errno
import os
import posixpath
from fnmatch import fnmatchcase
from glob import has_magic
from pathlib import Path, PurePosixPath

from gateway.sandboxes.backends.base import Mount

_MAX_LINKS = 40


class Files:
    """Links are followed here and never by the host, so no path leads out of the mounts."""

    def __init__(self, image, mounts):
        image = image.resolve()
        (image / "tmp").mkdir()
        own = Mount(str(image), "/", read_only=True), Mount(f"{image}/tmp", "/tmp", read_only=False)
        self._mounts = {mount.target: mount for mount in (*own, *mounts)}
        for target in self._mounts:
            (image / target.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)

    def resolve(self, path):
        """As `os.path.realpath` would answer in the sandbox."""
        real, names, links = "/", path.split("/")[::-1], 0
        while names:
            step = posixpath.normpath(posixpath.join(real, names.pop()))
            if links < _MAX_LINKS and os.path.islink(self._place(step)):
                target, links = os.readlink(self._place(step)), links + 1
                names += target.split("/")[::-1]
                real = "/" if target.startswith("/") else real
            else:
                real = step
        return real

    def entry(self, path, *, write=False):
        """The host's path for `path` itself, which may be a link."""
        folder, name = posixpath.split(path.rstrip("/") or "/")
        real = posixpath.normpath(posixpath.join(self.resolve(folder), name))
        if any(self._place(str(above)).is_symlink() for above in PurePosixPath(real).parents):
            raise _error(errno.ELOOP)
        if write and self._mount_of(real).read_only:
            raise _error(errno.EROFS)
        return self._place(real)

    def target(self, path, *, write=False):
        """The host's path for what `path` leads to."""
        place = self.entry(self.resolve(path), write=write)
        if place.is_symlink():
            raise _error(errno.ELOOP)
        return place

    def names_in(self, folder):
        real = self.resolve(folder)
        mounted = {name for above, name in map(posixpath.split, self._mounts) if above == real}
        return sorted({*os.listdir(self.target(real)), *mounted} - {""})

    def expand(self, pattern):
        """As `glob.glob` would answer in the sandbox, for an absolute pattern."""
        found = ["/"]
        for part in pattern.split("/")[1:]:
            found = [
                posixpath.join(folder, name)
                for folder in found
                if self.target(folder).is_dir()
                for name in self._matching(folder, part)
            ]
        return found

    def _matching(self, folder, part):
        if not has_magic(part):
            return [part] if os.path.lexists(self.entry(posixpath.join(folder, part))) else []
        shown = (name for name in self.names_in(folder) if name[0] != "." or part[0] == ".")
        return [name for name in shown if fnmatchcase(name, part)]

    def _mount_of(self, path):
        while path not in self._mounts:
            path = posixpath.dirname(path)
        return self._mounts[path]

    def _place(self, path):
        mount = self._mount_of(path)
        return Path(mount.source, path.removeprefix(mount.target).lstrip("/"))


def _error(number):
    return OSError(number, os.strerror(number))
