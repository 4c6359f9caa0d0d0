"""Describes, for an approval, the files that an ask rule keeps out of a copy. It blocks."""

import hashlib
from collections.abc import Collection
from contextlib import suppress

from gateway.core.binding import FileState
from gateway.sandboxes.sync.base_tree import opened
from gateway.sandboxes.sync.base_view import BaseView

# These and the digests are as in the runner's `inspect`, so a file is no different once it enters.
_MAX_FILE_BYTES = 32 << 20
_MAX_BYTES = 256 << 20


def states_in_base(view: BaseView, paths: Collection[str]) -> dict[str, FileState]:
    """Leaves out whatever is not a regular file."""
    found, room = {}, _MAX_BYTES
    with view.descents() as descent_to:
        for path in paths:
            with suppress(OSError), opened(descent_to(path), path) as (status, pieces):
                size, digest = status.st_size, hashlib.sha256()
                if size <= min(_MAX_FILE_BYTES, room):
                    room -= size
                    for piece in pieces:
                        digest.update(piece)
                else:
                    digest.update(ascii((size, status.st_mtime_ns)).encode())
                found[path] = FileState(kind="file", size=size, digest=digest.hexdigest())
    return found
