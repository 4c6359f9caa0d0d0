"""The portable ways run for real. macOS's own calls are played by Linux's, with macOS's flags."""

import ast
import errno
import os
import re
import resource
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import gateway
from gateway.host import system
from tests.support.bases import Base

LINUX_ONLY = re.compile(
    r"ctypes.*|termios\.FIONREAD|select\.epoll|fcntl\.(ioctl|F_SET(SIG|LEASE|PIPE_SZ)|F_OFD_\w+|FICLONE)"
    r"|os\.(fsync|fdatasync|sendfile|splice|copy_file_range|pipe2|unshare|setns|getrandom|[gs]etres.id"
    r"|\w+xattr|(sched|pidfd|posix_f|memfd|eventfd|timerfd)\w*|O_(PATH|TMPFILE|NOATIME|DIRECT))"
    r"|signal\.(SIGRT\w+|SIGPWR|pidfd\w+|sig(waitinfo|timedwait))|time\.CLOCK_BOOTTIME"
    r"|resource\.(prlimit|RUSAGE_THREAD)"
    r"|socket\.(SO_(PEERCRED|PASSCRED|MARK|BINDTODEVICE)|SOCK_(CLOEXEC|NONBLOCK)|AF_NETLINK"
    r"|TCP_(KEEPIDLE|CORK|QUICKACK|USER_TIMEOUT)|MSG_MORE)"
)
LINUX_PATH = re.compile(r"/(proc|sys)/.|/dev/shm")
EXEMPT = {
    "host/system.py",
    # Only used where `system.HAS_INOTIFY`.
    "sandboxes/mounts/inotify.py",
    "sandboxes/trees/folder_events.py",
    # These parts of them run in the sandbox.
    "sandboxes/trees/tripwire.py",
    "sandboxes/trees/copy_server.py",
    # Its paths are the sandbox's.
    "policy/binding.py",
}


def linux_only(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name(id=module), attr=name):
                yield from filter(LINUX_ONLY.fullmatch, [f"{module}.{name}"])
            case ast.ImportFrom(module=module, names=names):
                yield from filter(LINUX_ONLY.fullmatch, (f"{module}.{it.name}" for it in names))
            case ast.Constant(value=str(text)) if LINUX_PATH.match(text):
                yield text


def test_no_other_module_makes_a_call_that_macos_lacks_or_does_otherwise():
    sample = "from os import getxattr\nos.fsync(os.open(f'/proc/self/fd/{fd}', os.O_RDONLY))"
    assert set(linux_only(sample)) == {"os.getxattr", "os.fsync", "/proc/self/fd/"}
    root = Path(gateway.__file__).parent
    files = {str(path.relative_to(root)): path for path in root.rglob("*.py")}
    found = {name: set(linux_only(files[name].read_text())) for name in files.keys() - EXEMPT}
    assert {name: calls for name, calls in found.items() if calls} == {}


@pytest.fixture
def bare(monkeypatch):
    """A system with nothing but POSIX."""
    monkeypatch.setattr(system, "_libc", SimpleNamespace())
    monkeypatch.setattr(system, "IS_LINUX", False)
    monkeypatch.setattr(system, "sys", SimpleNamespace(platform="posix"))


@pytest.fixture(params=["native", "bare", "macOS"])
def any_system(request):
    real = system._libc
    if request.param != "native":
        request.getfixturevalue("bare")
    if request.param == "macOS" and sys.platform == "darwin":
        system._libc = real
    elif request.param == "macOS":
        swap, exclusive = 2, 4
        flags = {swap: 2, exclusive: 1}
        system._libc.renameatx_np = lambda *given: real.renameat2(*given[:4], flags[given[4]])
    return request.param


def test_a_change_set_lands_and_is_undone(any_system, tmp_path):
    base = Base(tmp_path, {"edited": "old", "gone/a": "1"})
    changes = base.changes({"edited": "new", "made/b": "2"})
    base.apply(changes)
    assert (base.folder / "edited").read_text() + (base.folder / "made/b").read_text() == "new2"
    base.apply(changes.inverse("undo"))
    assert base.read() == base.first


def test_a_rename_replaces_nothing_or_says_that_it_cannot_promise(any_system, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    folder = os.open(tmp_path, os.O_RDONLY)
    try:
        swapped = system.rename("exchange", (folder, "a"), (folder, "b"))
        assert swapped == (any_system != "bare")
        if swapped:
            with pytest.raises(FileExistsError):
                system.rename("no replace", (folder, "a"), (folder, "b"))
    finally:
        os.close(folder)
    assert (tmp_path / "a").read_text() == ("b" if swapped else "a")


def test_bytes_are_copied_up_to_the_size_or_the_end(any_system, tmp_path):
    content = os.urandom(3 << 20)
    (tmp_path / "old").write_bytes(content)
    for size in (5, len(content) + 1):
        with open(tmp_path / "old", "rb") as old, open(tmp_path / "new", "wb") as new:
            system.copy_bytes(old.fileno(), new.fileno(), size)
        assert (tmp_path / "new").read_bytes() == content[:size]


@pytest.mark.parametrize(
    ("failure", "calls"), [(None, ["full"]), (errno.ENOTSUP, ["full", "fsync"]), (errno.EIO, None)]
)
def test_a_flush_asks_the_drive_to_empty_its_cache_where_it_can(monkeypatch, failure, calls):
    made = []

    def full(fd, command):
        made.append("full")
        if failure:
            raise OSError(failure, "")

    monkeypatch.setattr(system, "fcntl", SimpleNamespace(F_FULLFSYNC=51, fcntl=full))
    monkeypatch.setattr(os, "fsync", lambda fd: made.append("fsync"))
    if calls is None:
        with pytest.raises(OSError, match="Errno 5"):
            system.flush(0)
    else:
        system.flush(0)
        assert made == calls


def test_a_connections_owner_is_found_only_while_it_is_open(any_system):
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client, server.accept()[0]:
            ends = client.getsockname(), client.getpeername()
            assert system.connection_owner(*ends) == os.geteuid()
        assert system.connection_owner(*ends) is None


def test_the_limit_on_open_files_is_raised_from_macoss_default():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    program = f"""
from resource import *
from gateway.host.system import allow_many_open_files
setrlimit(RLIMIT_NOFILE, (256, {hard}))
allow_many_open_files()
print(getrlimit(RLIMIT_NOFILE)[0])
"""
    soft = int(subprocess.check_output([sys.executable, "-c", program]))
    assert soft >= 10_240 or soft == hard
