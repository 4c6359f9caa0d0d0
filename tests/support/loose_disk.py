"""A real file system, through FUSE, that compares names as macOS's do.

`python -m tests.support.loose_disk KIND BACKING MOUNT` serves one. Its tables are its own, so that
they check the gateway's.
"""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from unicodedata import normalize

from tests.support.gateway import eventually

_HFS_IGNORES = dict.fromkeys(
    [*range(0x200C, 0x2010), *range(0x202A, 0x202F), *range(0x206A, 0x2070), 0xFEFF]
)
# For each kind: what two names are compared by, and how a new name is stored.
KINDS = {
    "APFS": (lambda name: normalize("NFD", normalize("NFD", name).casefold()), str),
    "case-sensitive APFS": (lambda name: normalize("NFD", name), str),
    "HFS+": (
        lambda name: normalize("NFD", name).translate(_HFS_IGNORES).lower(),
        lambda name: normalize("NFD", name),
    ),
}


@contextmanager
def loose_disk(mount, kind="APFS"):
    """On Linux it mounts one. On macOS it makes a disk image of that kind."""
    mount.mkdir(parents=True, exist_ok=True)
    backing = mount.with_name(f"{mount.name}-backing")
    with (_disk_image if sys.platform == "darwin" else _through_fuse)(kind, backing, mount):
        yield mount


@contextmanager
def _disk_image(kind, backing, mount):
    image, name = f"{backing}.sparseimage", kind.replace("case", "Case")
    subprocess.run(
        ["hdiutil", "create", "-size", "1g", "-type", "SPARSE", "-fs", name, image], check=True
    )
    subprocess.run(["hdiutil", "attach", "-nobrowse", "-mountpoint", mount, image], check=True)
    try:
        yield
    finally:
        subprocess.run(["hdiutil", "detach", "-force", mount], check=True)


@contextmanager
def _through_fuse(kind, backing, mount):
    if not shutil.which("fusermount3"):
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        subprocess.run(["apt-get", "install", "-qq", "--yes", "fuse3"], check=True)
    backing.mkdir()
    with subprocess.Popen([sys.executable, "-m", __name__, kind, backing, mount]) as server:
        try:
            eventually(lambda: os.path.ismount(mount) or server.poll() is not None)
            assert os.path.ismount(mount)
            yield
        finally:
            subprocess.run(["fusermount3", "-uz", mount])
            server.kill()


def _serve(kind, backing, mount):
    import mfusepy

    key, stored = KINDS[kind]

    def real(path):
        found = backing
        for name in filter(None, path.split("/")):
            if not os.path.lexists(f"{found}/{name}"):
                same = (each for each in os.listdir(found) if key(each) == key(name))
                name = next(same, stored(name))
            found += f"/{name}"
        return found

    def passed(call, *, takes=None):
        return lambda self, path, *rest: call(real(path), *rest[:takes]) or 0

    class Disk(mfusepy.Operations):
        use_ns = True
        chmod, chown, mkdir = passed(os.chmod), passed(os.lchown), passed(os.mkdir)
        readlink, rmdir, unlink = passed(os.readlink), passed(os.rmdir), passed(os.unlink)
        open, truncate = passed(os.open), passed(os.truncate, takes=1)

        def getattr(self, path, fh=None):
            status = os.lstat(real(path)) if path else os.fstat(fh)
            plain = (f"st_{name}" for name in ("mode", "ino", "nlink", "uid", "gid", "size"))
            times = (f"st_{letter}time" for letter in "amc")
            fields = {name: getattr(status, name) for name in plain}
            return fields | {name: getattr(status, f"{name}_ns") for name in times}

        def readdir(self, path, fh):
            names = os.listdir(real(path))
            return [(name, self.getattr(f"{path}/{name}"), 0) for name in names]

        def create(self, path, mode, flags=None):
            return os.open(real(path), os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)

        def read(self, path, size, offset, fh):
            return os.pread(fh, size, offset)

        def write(self, path, data, offset, fh):
            return os.pwrite(fh, data, offset)

        def release(self, path, fh):
            return os.close(fh) or 0

        def symlink(self, path, target):
            return os.symlink(target, real(path)) or 0

        def link(self, path, existing):
            return os.link(real(existing), real(path), follow_symlinks=False) or 0

        def rename(self, old, new):
            source, target = real(old), real(new)
            if source == target:
                target = f"{os.path.dirname(source)}/{stored(os.path.basename(new))}"
            return os.rename(source, target) or 0

        def utimens(self, path, times=None):
            return (
                os.utime(real(path), follow_symlinks=False, **{"ns": times} if times else {}) or 0
            )

    class Fuse(mfusepy.FUSE):
        def rename_fuse_3(self, old, new, flags):
            """The kernel itself refuses to replace a name. An exchange is not offered."""
            return -errno.EINVAL if flags > 1 else super().rename_fuse_3(old, new, flags)

    os.umask(0)
    uncached = {"attr_timeout": 0, "entry_timeout": 0, "negative_timeout": 0}
    Fuse(Disk(), mount, foreground=True, nothreads=True, use_ino=True, **uncached)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
