"""What the benchmark's comparisons rest on. `scripts/benchmark --quick` checks the rows."""

from collections import Counter
from statistics import median

import pytest

from benchmarks import projects
from tests.upgrade.source import MissingCommit, unpack_commit


def test_a_source_tree_has_the_stated_files_and_bytes_in_folders_of_varied_size(tmp_path):
    paths = projects.source_tree(tmp_path, 1000)
    assert set(paths) == set(filter(lambda path: path.is_file(), tmp_path.rglob("*")))
    contents = {path.read_bytes() for path in paths}
    assert len(contents) == 1000
    assert sum(map(len, contents)) == pytest.approx(7_400_000, rel=0.01)
    in_folders = Counter(path.parent for path in paths).values()
    assert median(in_folders) < 12 and max(in_folders) > 40


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.unlink(),
        lambda path: path.rename(path.with_suffix(".txt")),
        lambda path: path.write_bytes(b"!" + path.read_bytes()[1:]),
    ],
    ids=["missing", "renamed", "one byte"],
)
def test_the_checksum_tells_a_whole_copy_from_one_with_a_wrong_file(tmp_path, spoil):
    original, copy = tmp_path / "original", tmp_path / "copy"
    for base in (original, copy):
        base.mkdir()
        paths = projects.source_tree(base, 30)
    assert projects.checksum(copy) == projects.checksum(original)
    spoil(paths[-1])
    assert projects.checksum(copy) != projects.checksum(original)


def test_a_release_is_unpacked_as_committed_and_a_clone_without_it_is_told_what_to_do(tmp_path):
    (clone := tmp_path / "clone").mkdir()
    [path] = projects.repository(clone, 1)
    committed = path.read_bytes()
    path.write_text("changed since")
    unpack_commit("main", tmp_path / "release", clone)
    assert (tmp_path / "release" / path.relative_to(clone)).read_bytes() == committed
    with pytest.raises(MissingCommit, match="git fetch --unshallow"):
        unpack_commit("1" * 40, tmp_path / "absent", clone)
