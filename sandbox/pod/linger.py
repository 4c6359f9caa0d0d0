"""PID 1 of a keeper's pod: exits once no keeper has run there for a while.

Each keeper's process holds a shared lock on the file.
"""

import fcntl
import signal
import sys
import time

in_use, linger_s = sys.argv[1:]
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with open(in_use, "a") as lock:
    while True:
        time.sleep(float(linger_s))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            fcntl.flock(lock, fcntl.LOCK_EX)
            fcntl.flock(lock, fcntl.LOCK_UN)
