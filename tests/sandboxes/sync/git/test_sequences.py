"""Each everyday sequence leaves the base as it leaves a native repository, and can be undone."""

import shutil

import pytest

from tests.support.git_sequences import SEQUENCES
from tests.support.repositories import described, run

pytestmark = pytest.mark.extended


@pytest.mark.parametrize("name", SEQUENCES)
def test_it_ends_as_natively_and_undo_retraces_it(name, bench, tmp_path, request):
    if "lfs" in name:
        request.getfixturevalue("git_lfs")
    native = shutil.copytree(bench.base, tmp_path / "native")
    first, landed = described(bench.base), []
    for step in SEQUENCES[name]:
        run(native, step)
        snapshot = bench.call(step)
        assert not snapshot or (bench.landed and not snapshot.concerns), step
        if snapshot and snapshot.changes:
            landed.append(snapshot.changes)
    assert described(bench.base) == described(native)
    assert bench.call("git status") is None

    for changes in reversed(landed):
        bench.undo(changes)
    assert described(bench.base) == first
    assert described(bench.copy, bench.base) == first
