"""PID 1 of a pod's `sandbox` container: execs its arguments, with stdio connected to relay.py."""

import os
import socket
import sys
import time

relay = socket.socket(socket.AF_UNIX)
deadline = time.monotonic() + 60
while relay.connect_ex("\0callgate-runner"):
    if time.monotonic() > deadline:
        sys.exit("the channel container did not start")
    time.sleep(0.01)
os.dup2(relay.fileno(), 0)
os.dup2(relay.fileno(), 1)
# Discard stderr: the node logs it, and a traceback could quote a call.
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
environment = {
    name: text for name, text in os.environ.items() if not name.startswith("KUBERNETES_")
}
os.execvpe(sys.argv[1], sys.argv[1:], environment)
