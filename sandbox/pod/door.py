"""Hands this exec's stdin and stdout to relay.py, then ends with the code that it is given."""

import socket
import sys
import time

door = socket.socket(socket.AF_UNIX)
while door.connect_ex("/channel/door"):
    time.sleep(0.01)  # The relay is still starting. If it dies, so does this.
socket.send_fds(door, [" ".join(sys.argv[1:]).encode()], [0, 1])
sys.exit(ord(door.recv(1) or b"\0"))
