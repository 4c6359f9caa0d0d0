"""Adds up the files that are deleted but still open, which no walk of a folder can find."""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Iterable
from contextlib import suppress

from runner import Json

# This runs on the runner's only loop, and a sandbox can open millions of descriptors.
_LONGEST_S = 0.1
_MOST_MAPS_BYTES = 1 << 20
_DELETED_MAPPING = re.compile(rb"^\S+ \S+ \S+ (\w+):(\w+) .* \(deleted\)$", re.MULTILINE)
_QUEUED_FILES = re.compile(rb"^scm_fds:\s*[1-9]", re.MULTILINE)


def unlinked_files(pids: Iterable[int], on_the_disks_of: Iterable[str]) -> Json:
    """Their bytes, and whether a process may hold more where no size can be read."""
    devices = {os.stat(path).st_dev for path in on_the_disks_of}
    sizes: dict[tuple[int, int], int] = {}
    deadline, may_hide = time.monotonic() + _LONGEST_S, False
    for pid in pids:
        try:
            may_hide |= _scan(f"/proc/{pid}", devices, sizes, deadline)
        except (FileNotFoundError, ProcessLookupError):
            continue
        except OSError:  # Most likely it has made itself unreadable.
            may_hide = True
    return {"bytes": sum(sizes.values()), "may_hide": may_hide}


def _scan(
    process: str, devices: set[int], sizes: dict[tuple[int, int], int], deadline: float
) -> bool:
    may_hide = False
    with os.scandir(f"{process}/fd") as descriptors:
        for descriptor in descriptors:
            if time.monotonic() > deadline:
                return True
            with suppress(FileNotFoundError):
                file = descriptor.stat()
                if stat.S_ISREG(file.st_mode) and not file.st_nlink and file.st_dev in devices:
                    sizes[file.st_dev, file.st_ino] = file.st_blocks * 512
                elif stat.S_ISSOCK(file.st_mode):
                    with open(f"{process}/fdinfo/{descriptor.name}", "rb") as info:
                        may_hide |= bool(_QUEUED_FILES.search(info.read()))
    with open(f"{process}/maps", "rb") as maps:
        mapped = _DELETED_MAPPING.findall(maps.read(_MOST_MAPS_BYTES))
    return may_hide or any(os.makedev(int(a, 16), int(b, 16)) in devices for a, b in mapped)
