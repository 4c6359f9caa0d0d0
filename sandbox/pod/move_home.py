"""Moves a home from a workspace's claim, where release 0.1 kept it, to its session's own claim.

If it is interrupted, it can be run again.
"""

import fcntl
import os
import subprocess
import sys


def remove(folder: str) -> None:
    if os.path.exists(folder):
        subprocess.run(["chmod", "-R", "u+rwX", folder], check=True)
        subprocess.run(["rm", "-rf", folder], check=True)


old, new = sys.argv[1:]
draft = f"{new}.draft"
# A lost replica's pod may still be at it. Two would spoil one draft, and then delete the original.
lock = os.open(f"{new}.lock", os.O_WRONLY | os.O_CREAT, 0o600)
fcntl.flock(lock, fcntl.LOCK_EX)
if os.path.exists(old) and not os.path.exists(new):
    remove(draft)
    subprocess.run(["chmod", "-R", "u+rX", old], check=True)
    subprocess.run(["cp", "-a", old, draft], check=True)
    subprocess.run(["sync", "--file-system", draft], check=True)
    os.rename(draft, new)
    subprocess.run(["sync", os.path.dirname(new)], check=True)
remove(old)
