"""Keeps those who write a base, or must see it whole, out of each other's way. It blocks."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# Bases share lock files, so that these do not pile up as workspaces come and go.
_LOCKS = 4096


@contextmanager
def locked(folder: Path, bases: Iterable[Path], *, shared: bool = False) -> Iterator[None]:
    """Keeps out every other session and replica that writes one of these bases."""
    numbers = set()
    for base in bases:
        # Replicas may see a base at different paths and on different devices, but with one inode.
        with suppress(FileNotFoundError):
            numbers.add(os.stat(base).st_ino % _LOCKS)
    if not folder.is_dir():
        folder.mkdir(0o700, parents=True, exist_ok=True)
    with ExitStack() as held:
        for number in sorted(numbers):
            fd = os.open(folder / f"{number}.lock", os.O_RDWR | os.O_CREAT, 0o600)
            held.callback(os.close, fd)
            fcntl.flock(fd, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
