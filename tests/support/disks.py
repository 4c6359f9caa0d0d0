"""Small file systems for a test to fill. Making one needs root."""

import os
import subprocess
from contextlib import contextmanager, suppress


@contextmanager
def small_file_system(folder, size_mb, *, files=100_000):
    folder.mkdir(parents=True, exist_ok=True)
    options = f"size={size_mb}m,nr_inodes={files},mode=755"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def free_mb(folder):
    found = os.statvfs(folder)
    return found.f_bavail * found.f_frsize / 2**20


@contextmanager
def filled(folder, *, leaving_mb=0):
    """As another program would fill it."""
    assert os.path.ismount(folder), "Only a test's own file system may be filled."
    with (filler := folder / "filler").open("wb", buffering=0) as file, suppress(OSError):
        # It takes all or nothing, and others write meanwhile. So the last part is written.
        size_mb = free_mb(folder) - (leaving_mb or min(8, free_mb(folder) / 2))
        os.posix_fallocate(file.fileno(), 0, int(size_mb * 2**20))
        file.seek(0, os.SEEK_END)
        while not leaving_mb:
            file.write(bytes(4096))
    try:
        yield
    finally:
        filler.unlink()
