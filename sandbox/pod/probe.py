"""Tries the gateway's own listener until the outcome is the one expected, or patience runs out."""

import socket
import sys
import time

UNEXPECTED = 3

expected, host, port, timeout_s, patience_s = sys.argv[1:]
deadline = time.monotonic() + float(patience_s)
while time.monotonic() < deadline:
    try:
        socket.create_connection((host, int(port)), float(timeout_s)).close()
        outcome = "reached"
    except OSError:
        outcome = "blocked"
    if outcome == expected:
        sys.exit()
    time.sleep(0.2)
sys.exit(UNEXPECTED)
