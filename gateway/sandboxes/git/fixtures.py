"""Finds fixtures: files with a secret's name that git tracks. It blocks.

A fixture is not hidden, because its content could be read from git anyway.

A sandbox can change the index, so being listed there is not proof enough. Git must hold the file's
exact bytes, which a sandbox cannot arrange for a file that it has not read. Two kinds of edit keep
a fixture visible: one that a call made, and any edit of a file that git held from the start.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.folders import Spot
from gateway.sandboxes.git.index import ASSUME_UNCHANGED, SKIP_WORKTREE, Entry, blob_id
from gateway.sandboxes.git.tracking import indexes_for
from gateway.sandboxes.mounts.storage import write_atomically

_ANY_CONTENT = "any"


def fixtures_among(files: Mapping[str, Spot], landed: Collection[str], memory: Path) -> set[str]:
    """For each fixture, `memory` has the digest of what it may hold, or _ANY_CONTENT."""
    first_look = not memory.exists()
    before: dict[str, str] = {} if first_look else json.loads(memory.read_text())
    accepted, fixtures = dict(before), set()
    entries = {
        location: entry
        for index, names in indexes_for([str(spot) for spot in files.values()])
        for location, name in names.items()
        for entry in index.at(name)
    }
    for path, spot in files.items():
        entry, known = entries.get(str(spot)), accepted.pop(path, None)
        if entry is None:
            continue
        # Telling git to overlook edits is how people keep real values in a tracked file.
        overlooked = entry.flags & (ASSUME_UNCHANGED | SKIP_WORKTREE)
        if known != _ANY_CONTENT or overlooked:
            if (content := _content(spot)) is None:
                continue
            digest = hashlib.sha256(content).hexdigest()
            if _holds(entry, content):
                known = _ANY_CONTENT if first_look and not overlooked else digest
            elif known != digest and path not in landed:
                continue
            else:
                known = digest
        accepted[path] = str(known)
        fixtures.add(path)
    if first_look or accepted != before:
        write_atomically(memory, json.dumps(accepted))
    return fixtures


def _content(spot: Spot) -> bytes | None:
    with suppress(OSError, Malformed):
        return spot.read()
    return None


def _holds(entry: Entry, content: bytes) -> bool:
    """Whether the entry's blob is this content, as it is or checked out with CRLF."""
    forms = (content, content.replace(b"\r\n", b"\n"))
    return any(blob_id(form, len(entry.id)) == entry.id for form in forms)
