"""Takes down every network interface of the pod except loopback. It needs NET_ADMIN."""

import fcntl
import socket
import struct

GET_FLAGS, SET_FLAGS = 0x8913, 0x8914
UP, LOOPBACK = 0x1, 0x8
REQUEST = struct.Struct("16sH22x")

with socket.socket(socket.AF_UNIX) as control:
    for _, interface in socket.if_nameindex():
        name, flags = REQUEST.unpack(
            fcntl.ioctl(control, GET_FLAGS, REQUEST.pack(interface.encode(), 0))
        )
        if flags & UP and not flags & LOOPBACK:
            fcntl.ioctl(control, SET_FLAGS, REQUEST.pack(name, flags & ~UP))
