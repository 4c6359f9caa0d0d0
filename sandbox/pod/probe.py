"""Tests whether a pod can connect to the gateway's own listener.

It retries until the outcome is the expected one, "reached" or "blocked", or the time is up.
"""

import socket
import sys
import time

UNEXPECTED = 3

expected, host, port, timeout_s, retry_for_s = sys.argv[1:]
deadline = time.monotonic() + float(retry_for_s)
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
