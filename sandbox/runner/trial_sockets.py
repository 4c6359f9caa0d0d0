"""Answers `connect` for a trial that runs beside jobs, so that it reaches only the proxy."""

from __future__ import annotations

import errno
import os
import socket
import sys

from runner.proxy import LOOPBACK, Proxy
from runner.traps import TrappedCall

_MAX_ADDRESS = 128
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"
_PAIRING_TIMEOUT_S = 1


class Overreach(Exception):
    """The call might have reached a job."""


def connect(call: TrappedCall, proxy: Proxy) -> None:
    """Returns if it is connected to the proxy. Raises OSError if it would have failed anyway."""
    try:
        address = call.memory(1, min(max(call.integer(2), 0), _MAX_ADDRESS))
    except PermissionError:
        raise Overreach from None
    family = int.from_bytes(address[:2], sys.byteorder)
    if family == socket.AF_UNIX:
        if path := address[2:].partition(b"\0")[0]:
            os.stat(call.locate(os.fsdecode(path)))  # glibc tries nscd's socket for each lookup.
        raise Overreach
    host, port = _host(family, address), int.from_bytes(address[2:4], "big")
    if (host, port) == (LOOPBACK, proxy.port):
        _connect_to_proxy(call, proxy)
        return
    if (host, port) == ("::1", proxy.port):
        raise OSError(errno.ECONNREFUSED, "`localhost` has another address to try")
    # Connecting a datagram socket looks for a route, and sends nothing.
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as s:
        s.connect((host, port))
    raise Overreach


def _host(family: int, address: bytes) -> str:
    if family == socket.AF_INET and len(address) >= 16:
        return socket.inet_ntoa(address[4:8])
    if family != socket.AF_INET6 or len(address) < 24:
        raise OSError(errno.EINVAL, "not an address")
    if address[8:20] == _IPV4_IN_IPV6:
        return socket.inet_ntoa(address[20:24])
    return socket.inet_ntop(socket.AF_INET6, address[8:24])


def _connect_to_proxy(call: TrappedCall, proxy: Proxy) -> None:
    """Swaps the caller's socket for a connected one, whose other end the proxy knows as a trial's.

    The pair is made apart from the proxy's port, where it could be taken for a job's connection.
    """
    fd = call.integer(0)
    with open(f"{call.proc}/fdinfo/{fd}", "rb", buffering=0) as info:
        flags = int(info.read(1024).partition(b"flags:")[2].split()[0], 8)
    with socket.create_server((LOOPBACK, 0)) as server, socket.socket() as theirs:
        server.settimeout(_PAIRING_TIMEOUT_S)
        theirs.settimeout(_PAIRING_TIMEOUT_S)
        theirs.connect(server.getsockname())
        ours, peer = server.accept()
        try:
            if peer != theirs.getsockname():
                raise OSError(errno.ECONNREFUSED, "a job connected first")
            theirs.setblocking(not flags & os.O_NONBLOCK)
            call.replace_descriptor(fd, theirs.fileno(), flags & os.O_CLOEXEC)
        except OSError:
            ours.close()
            raise
    proxy.add_for_trial(ours)
