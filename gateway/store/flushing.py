"""Making many files safe from a power cut at once."""

import ctypes
import os

# Up to this many are flushed one by one, which does not wait for other programs' writes.
FEW = 48

_syncfs = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)


def flush_file_system(fd: int) -> None:
    if _syncfs is None:
        os.sync()
    elif _syncfs(fd) != 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))


def flush_path(path: str | os.PathLike[str]) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
