import json
import os
from pathlib import Path

import pytest

from gateway.calls.changes.record import StoredSnapshot
from gateway.core.changes import ChangeSet, FileChange, Snapshot, Version
from gateway.core.errors import Conflict
from gateway.core.repositories import RefChange, RepositoryChange

ODD = os.fsdecode(b"/workspace/caf\xe9\n")
FILES = (FileChange(ODD, None, Version("file", 0o644, "ab", 3, mtime_ns=2**62)),)
REPOSITORIES = (RepositoryChange(ODD, (RefChange(os.fsdecode(b"refs/heads/\xff"), None, "9f"),)),)
SNAPSHOT = Snapshot(
    ChangeSet("chg_1", FILES, REPOSITORIES, undoable=False),
    {"/workspace": Path("/state/before"), "/data": Path(ODD)},
    over_hidden=frozenset({ODD}),
    checked_out=frozenset({ODD}),
    aliases={ODD: (ODD,)},
    concerns=(ODD,),
)


def test_a_set_is_stored_whole_whatever_its_names_and_follows_a_moved_workspace():
    text = StoredSnapshot.of(SNAPSHOT).encode()
    assert text.isascii() and "/state/before" not in text
    stored = StoredSnapshot.decode(text)
    assert stored.snapshot(Path("/state/before")) == SNAPSHOT
    assert stored.changes.files[0].after.mtime_ns == 2**62
    assert stored.bases(Path("/moved")) == {"/workspace": Path("/moved"), "/data": Path(ODD)}


def test_a_newer_format_is_refused():
    document = {**json.loads(StoredSnapshot.of(SNAPSHOT).encode()), "format": 2}
    with pytest.raises(Conflict, match="newer release"):
        StoredSnapshot.decode(json.dumps(document))
