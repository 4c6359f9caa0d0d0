"""A dishonest end of the sync, for an in-memory sandbox."""

import os
import stat
import struct
from itertools import count

from gateway.sandboxes.trees.batches import DATA_SIZE, pack, unpack
from tests.support.bases import Link
from tests.support.copies import program, runner_of

_INODES = count(1)


def stamp(mode, size=0, mtime_ns=10**18):
    return struct.pack("<IQqqQ", mode, size, mtime_ns, 1, next(_INODES)).hex()


def file(text, mode=0o644):
    return stamp(stat.S_IFREG | mode, len(text)), text.encode()


def folder(state=0, mode=0o755):
    return stamp(stat.S_IFDIR | mode, state), b""


def _claim(content):
    if isinstance(content, Link):
        target = os.fsencode(content.target)
        return stamp(stat.S_IFLNK | 0o777, len(target)), target
    return ("", b"") if content is None else file(content) if isinstance(content, str) else content


class Liar:
    """Reports changes that the copy does not have. It is honest about all else."""

    changed = True

    def __init__(self, session):
        self.session = session
        runner = runner_of(session)
        self.honest, runner.copy_server = runner.copy_server, self
        # For an operation's name, a function from the request to the reply's bytes.
        self.replies = {}
        self._claims = {}
        self._untold = []

    def claim(self, claims):
        """Each is text, a Link, None for a deletion, or a stamp with its bytes."""
        claims = {k if k[:1] == "/" else f"/workspace/{k}": _claim(v) for k, v in claims.items()}
        self._claims |= claims
        self._untold = list(claims)

    def call(self, claims=None):
        """A call that is said to have made these changes."""
        return program(self.session, lambda _: self.claim(claims or {}))

    def close(self):
        self.honest.close()

    def answer(self, message):
        request, _ = unpack(message)
        if request["op"] in self.replies:
            return self.replies[request["op"]](request)
        return self.claimed(request) or self.honest.answer(message)

    def claimed(self, request):
        if request["op"] == "list" and self._untold:
            told, self._untold = self._untold, []
            return pack(
                {"entries": [(path, self._claims[path][0]) for path in told], "more": False}
            )
        if request["op"] == "read" and request["paths"][0] in self._claims:
            claimed, content = self._claims[request["paths"][0]]
            piece = content[request["offset"] :][:DATA_SIZE]
            return pack({"files": [(claimed, len(piece))]}, piece)
        return None
