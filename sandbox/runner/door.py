"""Takes a gateway's stream from a process that the engine starts beside the runner.

Podman closes a container's stdin for good when its first client leaves. So a gateway that returns
has a visitor started, which hands over its own stdin and stdout. The visitor has another uid, which
no process of the agent's can take.
"""

from __future__ import annotations

import os
import socket
import struct

from runner import wire
from runner.link import Link
from runner.loop import SelectLoop
from runner.processes import Processes

_CREDENTIALS = struct.Struct("iII")
_DESCRIPTORS = struct.Struct("ii")


class Door:
    def __init__(self, loop: SelectLoop, link: Link, processes: Processes) -> None:
        self._loop = loop
        self._link = link
        self._processes = processes
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(wire.DOOR_ADDRESS)
        self._listener.listen(64)
        self._listener.setblocking(False)
        loop.watch(self._listener.fileno(), self._answer)
        link.outlives_stdin = True

    def _answer(self) -> None:
        visitor = self._listener.accept()[0]
        credentials = visitor.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, _ = _CREDENTIALS.unpack(credentials)
        # A process outside the container, which may share its network, has no pid here.
        if uid == os.getuid() or not pid:
            visitor.close()
            return
        visitor.setblocking(False)
        self._processes.visitors.add(pid)
        self._loop.watch(visitor.fileno(), lambda: self._admit(visitor, pid))

    def _admit(self, visitor: socket.socket, pid: int) -> None:
        def leave() -> None:
            self._processes.visitors.discard(pid)
            visitor.close()

        room = socket.CMSG_SPACE(_DESCRIPTORS.size)
        _, handed, _, _ = visitor.recvmsg(1, room, socket.MSG_CMSG_CLOEXEC)
        self._loop.unwatch(visitor.fileno())
        if handed:
            reads, writes = _DESCRIPTORS.unpack(handed[0][2])
            self._link.add_line(reads, writes, leave)
        else:
            leave()
