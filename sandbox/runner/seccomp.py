"""The seccomp filters: which system calls fail, and which are trapped for the runner."""

from __future__ import annotations

import errno
import os
import socket
import struct

from runner.processes import RLIMIT_LOCKS

# Each call's number on x86_64 and on aarch64, which lacks the older forms.
_NUMBERS = {
    "chmod": (90, None),
    "connect": (42, 203),
    "creat": (85, None),
    "fallocate": (285, 47),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "futimesat": (261, None),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "link": (86, None),
    "linkat": (265, 37),
    "listen": (50, 201),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "prlimit64": (302, 261),
    "removexattr": (197, 14),
    "removexattrat": (466, 466),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "rmdir": (84, None),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setrlimit": (160, 164),
    "setxattr": (188, 5),
    "setxattrat": (463, 463),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "truncate": (76, 45),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}
_COLUMN, _ARCHITECTURE = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}[os.uname().machine]
NAMES = {number: name for name, row in _NUMBERS.items() if (number := row[_COLUMN])}
# The architecture and numbers of the 32-bit interface beside it: i386, or 32-bit ARM.
_NARROW_ARCHITECTURE, _NARROW_NAMES = (
    (0x40000003, {54: "ioctl", 324: "fallocate", 425: "io_uring_setup"}),
    (0x40000028, {54: "ioctl", 352: "fallocate", 425: "io_uring_setup"}),
)[_COLUMN]
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _TRAP, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_X32_CALLS = 0x40000000
_WORD, _SOCKET_TYPE = 0xFFFFFFFF, 0xF
_X32_IOCTL = 514
# The modes of fallocate that take no space: punching a hole, and collapsing or inserting a range.
_FREEING_MODES = (0x02, 0x08, 0x20)
# These ioctls allocate too: XFS's ALLOCSP in two forms, RESVSP in two, and ZERO_RANGE. Their size
# differs between interfaces, so it is masked out.
_ALLOCATING_IOCTLS, _WITHOUT_SIZE = [0x40005800 | n for n in (10, 36, 40, 42, 57)], 0xC000FFFF

# An offset in the kernel's `seccomp_data`, a mask, and the value that the masked word must have.
Test = tuple[int, int, int]
# A call's verdict is that of its first case whose tests all pass. If there is none, it is allowed.
Case = tuple[list[Test], int]


def for_sandbox() -> bytes:
    """Space is taken only by writing it, which is slow enough for the gateway to stop in time.

    Programs meet this error on file systems that cannot preallocate, and write instead. A limit
    on the size would not do, since a loop of small calls takes a disk nearly as fast.
    """
    unsupported = _FAIL | errno.EOPNOTSUPP
    freeing: list[Case] = [([_is(1, mode, mode)], _ALLOW) for mode in _FREEING_MODES]
    rules: dict[str, list[Case]] = {
        "fallocate": [*freeing, ([], unsupported)],
        "ioctl": [([_is(1, each, _WITHOUT_SIZE)], unsupported) for each in _ALLOCATING_IOCTLS],
        **_no_io_uring(),
    }
    # 32-bit programs go on working here.
    wide = [_step(_LOAD, 0), _step(_AND, _WORD ^ _X32_CALLS)]
    wide += _by_call(rules, {**NAMES, _X32_IOCTL: "ioctl"})
    narrow = [_step(_LOAD, 0), *_by_call(rules, _NARROW_NAMES)]
    choice = _step(_LOAD, 4), _step(_IF_EQUAL, _NARROW_ARCHITECTURE, no=len(narrow))
    return b"".join((*choice, *narrow, *wide))


def for_trial(*, beside_jobs: bool) -> bytes:
    return _program({**_for_every_trial(), **(_beside_jobs() if beside_jobs else {})})


def offline() -> bytes:
    """A pair of stream sockets is the only kind left, and leads nowhere."""
    refuse = _FAIL | errno.EACCES
    kinds = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
    pairs: list[Case] = [([_is(1, kind, _SOCKET_TYPE)], _ALLOW) for kind in kinds]
    return _program(
        {**_no_io_uring(), "socket": [([], refuse)], "socketpair": [*pairs, ([], refuse)]}
    )


def _program(rules: dict[str, list[Case]]) -> bytes:
    # The same calls have other numbers in the i386, x32 and 32-bit ARM interfaces.
    foreign = _step(_RETURN, _FAIL | errno.ENOSYS)
    steps = [_step(_LOAD, 4), _step(_IF_EQUAL, _ARCHITECTURE, yes=1), foreign]
    steps += [_step(_LOAD, 0), _step(_IF_AT_LEAST, _X32_CALLS, no=1), foreign]
    return b"".join((*steps, *_by_call(rules, NAMES)))


def _by_call(rules: dict[str, list[Case]], names: dict[int, str]) -> list[bytes]:
    """The call's number must be loaded."""
    steps: list[bytes] = []
    for number, name in names.items():
        if name in rules:
            body = [step for case in (*rules[name], ([], _ALLOW)) for step in _compile(case)]
            steps += [_step(_IF_EQUAL, number, no=len(body)), *body]
    return [*steps, _step(_RETURN, _ALLOW)]


def _for_every_trial() -> dict[str, list[Case]]:
    refuse = _FAIL | errno.EPERM
    return {
        **_always(_TRAP, "link linkat chmod fchmod fchmodat fchmodat2"),
        **_always(_TRAP, "utime utimes futimesat utimensat"),
        **_no_io_uring(),
        # Landlock does not cover these, and an access list is another way to change a mode.
        **_always(_FAIL | errno.ENOTSUP, "setxattr lsetxattr fsetxattr setxattrat"),
        **_always(_FAIL | errno.ENOTSUP, "removexattr lremovexattr fremovexattr removexattrat"),
        "setrlimit": [([_is(0, RLIMIT_LOCKS)], refuse)],
        # It may read any limit, and set its own except for the mark.
        "prlimit64": [
            (_is_null(2), _ALLOW),
            ([_is(1, RLIMIT_LOCKS)], refuse),
            ([_is(0, 0)], _ALLOW),
            ([], refuse),
        ],
    }


def _beside_jobs() -> dict[str, list[Case]]:
    # A datagram names its destination in memory, which a filter cannot read. So only sockets that
    # must `connect` can be made, and the kind that lists network interfaces.
    stream = _is(1, socket.SOCK_STREAM, _SOCKET_TYPE)
    kinds = [
        [_is(0, socket.AF_UNIX), stream],
        [_is(0, socket.AF_UNIX), _is(1, socket.SOCK_SEQPACKET, _SOCKET_TYPE)],
        [_is(0, socket.AF_NETLINK), _is(2, socket.NETLINK_ROUTE)],
        *(
            [_is(0, family), stream, _is(2, protocol)]
            for family in (socket.AF_INET, socket.AF_INET6)
            for protocol in (0, socket.IPPROTO_TCP)
        ),
    ]
    sockets: list[Case] = [*((tests, _ALLOW) for tests in kinds), ([], _FAIL | errno.EACCES)]
    no_fast_open = _FAIL | errno.ENOTSUP
    return {
        "socket": sockets,
        "socketpair": sockets,
        "sendto": _if_any(3, socket.MSG_FASTOPEN, no_fast_open),
        "sendmsg": _if_any(2, socket.MSG_FASTOPEN, no_fast_open),
        "sendmmsg": _if_any(3, socket.MSG_FASTOPEN, no_fast_open),
        **_always(_TRAP, "connect listen"),
        "open": _if_any(1, WRITING, _TRAP),
        "openat": _if_any(2, WRITING, _TRAP),
        **_always(_TRAP, "openat2 creat truncate rename renameat renameat2 unlink unlinkat"),
        **_always(_TRAP, "rmdir mkdir mkdirat mknod mknodat symlink symlinkat"),
    }


def _no_io_uring() -> dict[str, list[Case]]:
    """Its operations pass no filter."""
    return _always(_FAIL | errno.ENOSYS, "io_uring_setup io_uring_enter io_uring_register")


def _always(verdict: int, names: str) -> dict[str, list[Case]]:
    return {name: [([], verdict)] for name in names.split()}


def _if_any(argument: int, flags: int, verdict: int) -> list[Case]:
    return [([_is(argument, 0, flags)], _ALLOW), ([], verdict)]


def _is(argument: int, value: int, mask: int = _WORD) -> Test:
    """Tests the low word alone, since the kernel ignores the high word of an `int`."""
    return 16 + 8 * argument, mask, value


def _is_null(argument: int) -> list[Test]:
    return [_is(argument, 0), (20 + 8 * argument, _WORD, 0)]


def _compile(case: Case) -> list[bytes]:
    tests, verdict = case
    steps = [_step(_RETURN, verdict)]
    for offset, mask, value in reversed(tests):
        steps[:0] = _step(_LOAD, offset), _step(_AND, mask), _step(_IF_EQUAL, value, no=len(steps))
    return steps


def _step(code: int, value: int, *, yes: int = 0, no: int = 0) -> bytes:
    """One BPF instruction. `yes` and `no` are how many instructions a comparison skips."""
    return struct.pack("=HBBI", code, yes, no, value)
