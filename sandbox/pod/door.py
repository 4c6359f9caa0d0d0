"""Run by a gateway's exec: passes its stdin and stdout to relay.py over a Unix socket.

It then waits, and exits with the code that the relay sends back.
"""

import socket
import sys
import time

door = socket.socket(socket.AF_UNIX)
while door.connect_ex("/channel/door"):
    time.sleep(0.01)  # The relay is still starting. If it dies, this is killed with it.
socket.send_fds(door, [" ".join(sys.argv[1:]).encode()], [0, 1])
sys.exit(ord(door.recv(1) or b"\0"))
