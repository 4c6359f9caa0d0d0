"""Reaches paths below a folder without following a symbolic link, even one swapped in just now."""

from __future__ import annotations

import os
from contextlib import suppress

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC


class Descent:
    """`location` is the tree's folder on this machine, and `top` is what its paths start with.

    It keeps the last path's folders open, so sorted paths are cheap. Methods raise OSError.
    """

    def __init__(self, location: str, top: str) -> None:
        self._location = location
        self._top = top
        self._path: str | None = None
        self._names: list[str] = []
        self._open: list[int] = []

    def __enter__(self) -> Descent:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._path, self._names = None, []
        while self._open:
            os.close(self._open.pop())

    def folder(self, path: str, *, create: bool = False) -> int:
        """A descriptor that stays valid until the next call."""
        if path == self._path:
            return self._open[-1]
        if not f"{path}/".startswith(f"{self._top}/"):
            raise FileNotFoundError(path)
        self._path, names = None, path[len(self._top) :].split("/")[1:]
        if not self._open:
            self._open.append(os.open(self._location, _FOLDER))
        while self._names != names[: len(self._names)]:
            self._names.pop()
            os.close(self._open.pop())
        for name in names[len(self._names) :]:
            if name in ("", ".", ".."):
                raise FileNotFoundError(path)
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=self._open[-1])
            self._open.append(os.open(name, _FOLDER, dir_fd=self._open[-1]))
            self._names.append(name)
        self._path = path
        return self._open[-1]

    def parent(self, path: str, *, create: bool = False) -> tuple[int, str]:
        """The descriptor of the folder that holds `path`, and the name in it."""
        folder, _, name = path.rpartition("/")
        return self.folder(folder, create=create), name

    def open_file(self, path: str) -> int:
        """The caller closes it, and checks its kind: opening a pipe does not block."""
        folder, name = self.parent(path)
        return os.open(name, _FILE, dir_fd=folder)
