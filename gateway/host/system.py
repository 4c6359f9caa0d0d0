"""Every call that differs between Linux and macOS, apart from watching folders. They all block.

Each has a portable way too, for a system or a file system that lacks the special call.
"""

import ctypes
import errno
import fcntl
import os
import resource
import struct
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Literal

IS_LINUX: bool = sys.platform == "linux"
# inotify proves with one call that nothing has changed. No library can, as each reads in a thread.
HAS_INOTIFY: bool = IS_LINUX
# Up to this many files are flushed one by one, which does not wait for other programs' writes.
FEW = 48
POSIX_ACL = "system.posix_acl_access"
# What a file system answers when it has no such feature.
UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY)

RenameMode = Literal["exchange", "no replace"]
Address = tuple[str, int]

_RENAME_FLAGS = {
    "renameat2": {"no replace": 1, "exchange": 2},
    "renameatx_np": {"no replace": 4, "exchange": 2},
}
_SYNC_VOLUME_FULLY_AND_WAIT = 1 | 2
_COPYFILE_ACL_AND_XATTR = 1 | 4
_FICLONE = 0x40049409
_FS_IOC_GETFLAGS = 0x80086601
_FS_CASEFOLD_FL = 0x40000000
_LANDLOCK_CREATE_RULESET = 444
# Never `security.capability`, which is as strong as a set-id bit.
_KEPT_ATTRIBUTES = ("user.", POSIX_ACL, "system.nfs4_acl", "security.selinux")
# macOS starts a program with 256, and some versions refuse more than the second of these.
_OPEN_FILES = (65_536, 10_240)
# The kernel's table can skip a row while other sockets come and go.
_TABLE_READS = 3

_libc = ctypes.CDLL(None, use_errno=True)


def flush(fd: int, *, only_data: bool = False) -> None:
    """Makes a file or folder safe from a power cut. On macOS, `fsync` leaves it in the drive."""
    if full := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(fd, full)
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
        else:
            return
    getattr(os, "fdatasync" if only_data else "fsync", os.fsync)(fd)


def flush_path(path: str | os.PathLike[str]) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        flush(fd)
    finally:
        os.close(fd)


def flush_file_system(fd: int) -> None:
    if hasattr(_libc, "syncfs"):
        _check(_libc.syncfs(fd))
    elif not hasattr(_libc, "fsync_volume_np") or _libc.fsync_volume_np(
        fd, _SYNC_VOLUME_FULLY_AND_WAIT
    ):
        os.sync()
        flush(fd)


def rename(mode: RenameMode, source: tuple[int, str], target: tuple[int, str]) -> bool:
    """Each is an open folder and a name. False if the file system cannot, as NFS cannot."""
    for name, flags in _RENAME_FLAGS.items():
        if call := getattr(_libc, name, None):
            old, new = os.fsencode(source[1]), os.fsencode(target[1])
            result = call(source[0], old, target[0], new, flags[mode])
            if result and ctypes.get_errno() in UNSUPPORTED:
                return False
            _check(result)
            return True
    return False


def clone_file(source: int, folder: int, name: str) -> bool:
    """Makes a new file that shares the source's blocks. If it cannot, it makes nothing."""
    if hasattr(_libc, "fclonefileat"):
        return not _libc.fclonefileat(source, folder, os.fsencode(name), 0)
    if not IS_LINUX:
        return False
    new = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        fcntl.ioctl(new, _FICLONE, source)
    except OSError:
        os.unlink(name, dir_fd=folder)
        return False
    finally:
        os.close(new)
    return True


def allocate(fd: int, size: int) -> None:
    """Lengthens a file to `size` with zeros that have blocks of their own."""
    if (length := os.fstat(fd).st_size) >= size:
        return
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(fd, length, size - length)
    else:
        while length < size:
            length += os.pwrite(fd, bytes(min(size - length, 1 << 20)), length)


def copy_bytes(source: int, target: int, size: int) -> None:
    """Only Linux's `sendfile` writes to a file."""
    while size > 0:
        if sys.platform == "linux":
            sent = os.sendfile(target, source, None, size)
        else:
            piece = os.read(source, min(size, 1 << 20))
            with open(target, "wb", closefd=False) as file:
                sent = file.write(piece)
        size = size - sent if sent else 0


def copy_attributes(source: int, target: int) -> None:
    """Its ACL and extended attributes, as far as the file system and this user allow."""
    if hasattr(_libc, "fcopyfile"):
        _libc.fcopyfile(source, target, None, _COPYFILE_ACL_AND_XATTR)
    elif sys.platform == "linux":
        names = []
        with suppress(OSError):
            names = [name for name in os.listxattr(source) if name.startswith(_KEPT_ATTRIBUTES)]
        for name in names:
            try:
                os.setxattr(target, name, os.getxattr(source, name))
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.EACCES, errno.ENODATA, *UNSUPPORTED):
                    raise


def posix_acl(fd: int) -> list[tuple[int, int, int]]:
    """Each entry's tag, permission bits and id. Empty if it has none."""
    if sys.platform == "linux":
        with suppress(OSError):
            return list(struct.iter_unpack("<HHI", os.getxattr(fd, POSIX_ACL)[4:]))
    return []


def has_casefold_flag(folder: str) -> bool:
    """ext4, f2fs and tmpfs ignore case folder by folder."""
    if not IS_LINUX:
        return False
    with suppress(OSError):
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            flags = fcntl.ioctl(fd, _FS_IOC_GETFLAGS, bytes(8))
            return bool(int.from_bytes(flags[:4], sys.byteorder) & _FS_CASEFOLD_FL)
        finally:
            os.close(fd)
    return False


def landlock_version() -> int:
    """Of this machine's kernel. Less than 1 if it has none."""
    return int(_libc.syscall(_LANDLOCK_CREATE_RULESET, None, 0, 1)) if IS_LINUX else 0


def lower_priority(niceness: int) -> None:
    """Child processes inherit it."""
    os.nice(niceness)
    if sys.platform == "linux":
        with suppress(OSError):
            # Waking up never takes a core from a call.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        with suppress(OSError):
            # Where Linux shares the CPU between sessions first, niceness counts only inside one.
            Path("/proc/self/autogroup").write_text(str(niceness))


def boot_id() -> str:
    """It changes each time the machine starts. Empty if the system has none."""
    if hasattr(_libc, "sysctlbyname"):
        text, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
        name, nothing = b"kern.bootsessionuuid", ctypes.c_size_t(0)
        _libc.sysctlbyname(name, text, ctypes.byref(size), None, nothing)
        return text.value.decode()
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def release_memory() -> None:
    """glibc keeps what a large piece of work has freed. Other allocators give it back unasked."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def return_large_blocks_at_once() -> None:
    """Once glibc has freed one large block, it keeps later ones, in a pool for each thread."""
    if hasattr(_libc, "gnu_get_libc_version"):
        trim_threshold, mmap_threshold = -1, -3
        _libc.mallopt(mmap_threshold, 2**20)
        _libc.mallopt(trim_threshold, 8 * 2**20)


def allow_many_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(ValueError, OSError):
            if soft != resource.RLIM_INFINITY and soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return


def connection_owner(client: Address, server: Address) -> int | None:
    """The user whose socket at `client` is connected to `server`, if that can be told."""
    if not IS_LINUX:
        return _owner_among_processes(client, server)
    tables = [("tcp6", "")] if ":" in client[0] else [("tcp", ""), ("tcp6", "::ffff:")]
    for name, prefix in tables * _TABLE_READS:
        ends = " ".join(_as_listed(prefix + end[0], end[1]) for end in (client, server))
        with suppress(OSError), open(f"/proc/net/{name}") as table:
            for row in (line.split() for line in table if f" {ends} " in line):
                # A socket that was closed has no inode, and is listed as root's.
                if row[9] != "0":
                    return int(row[7])
    return None


def _as_listed(address: str, port: int) -> str:
    words = struct.iter_unpack("=I", ip_address(address).packed)
    return "".join(f"{word:08X}" for (word,) in words) + f":{port:04X}"


def _owner_among_processes(client: Address, server: Address) -> int | None:
    """macOS shows a user only their own processes' sockets."""
    import psutil  # Linux installs do without it.

    wanted = [client[:2], server[:2]]
    for pid in reversed(psutil.pids()):
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            uid = process.uids().effective
            for each in process.net_connections("tcp") if uid == os.geteuid() else ():
                ends = filter(None, (each.laddr, each.raddr))
                if [(end[0].removeprefix("::ffff:"), end[1]) for end in ends] == wanted:
                    return int(uid)
    return None


def _check(result: int) -> None:
    if result:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
