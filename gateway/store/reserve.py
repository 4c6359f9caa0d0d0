"""Keeps disk space that only SQLite can use, so that it still commits when the disk is full.

The space is inside its write-ahead log. SQLite appends there while it cannot move pages into the
database, and ignores the zeros past the last commit. A file that is deleted when needed would not
do, since whoever filled the disk would take that space too.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from gateway.host.system import allocate

_LOG_BYTES = 32 << 20
# The log's index needs 32 KB for each 16 MB of log, and one more part for what is left over.
_INDEX_BYTES = 3 << 15
# It takes no more than this part of what is free.
_PART_OF_FREE = 8


@contextmanager
def reserving(database: str) -> Iterator[None]:
    """Enter it when SQLite has the database open and nothing writes, and leave it once closed.

    Closing a descriptor of the index any sooner would drop this process's locks on it.
    """
    with ExitStack() as descriptors:
        with suppress(OSError):  # It must open on a disk that is already full.
            disk = os.statvfs(database)
            log_bytes = min(_LOG_BYTES, disk.f_bavail * disk.f_frsize // _PART_OF_FREE)
            for suffix, size in (("-shm", _INDEX_BYTES), ("-wal", log_bytes)):
                fd = os.open(os.path.realpath(database) + suffix, os.O_RDWR)
                descriptors.callback(os.close, fd)
                allocate(fd, size)
        yield
