"""Measures a session's claim, from a container that its commands cannot reach.

Its stdin brings gateway/sandboxes/disk/walking.py. It prints a tally, or null if the file system
is itself no larger than the limit.
"""

import json
import os
import stat
import sys
from contextlib import suppress
from typing import Any

TRIES = 3


def open_up(top: str) -> None:
    """A command can close a folder to its own user, which is this program's too."""
    for above, folders, _ in os.walk(top):
        for name in folders:
            with suppress(OSError):
                mode = os.lstat(path := os.path.join(above, name)).st_mode
                if stat.S_ISDIR(mode) and mode & 0o500 != 0o500:
                    os.chmod(path, mode | 0o500)


def tally(tops: list[str], since_ns: int, limit: int) -> object:
    disk = os.statvfs(tops[0])
    if disk.f_blocks * disk.f_frsize <= limit * 1.1:
        return None
    walking: dict[str, Any] = {"__name__": "walking"}
    exec(json.loads(sys.stdin.readline()), walking)
    for _ in range(TRIES):
        try:
            return walking["measure"](tops, (), since_ns)
        except PermissionError:
            with suppress(RecursionError):
                for top in tops:
                    os.chmod(top, os.stat(top).st_mode | 0o500)
                    open_up(top)
    sys.exit(walking["UNREADABLE_EXIT"])


json.dump(tally(*json.loads(sys.argv[1])), sys.stdout)
