import os
import time

import pytest

from gateway.core.bounded import MB
from gateway.sandboxes.disk import folders, walking
from gateway.sandboxes.disk.folders import FolderMeter
from gateway.sandboxes.disk.walking import measure, remove_tree

SLACK = 100_000


def size_of(folder, **options):
    return measure([str(folder)], [], 0, **options).bytes


def nest(top, depth):
    """Deeper than a path can be long, and than a process may have files open."""
    fd = os.open(top, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir("deep", dir_fd=fd)
        fd, above = os.open("deep", os.O_RDONLY, dir_fd=fd), fd
        os.close(above)
    with open(os.open("file", os.O_WRONLY | os.O_CREAT, dir_fd=fd), "wb") as file:
        file.write(os.urandom(MB))
    os.close(fd)


def test_a_file_counts_for_its_blocks_once_and_a_link_for_nothing(tmp_path):
    (top := tmp_path / "top").mkdir()
    (tmp_path / "outside").write_bytes(os.urandom(MB))
    (top / "file").write_bytes(os.urandom(MB))
    for number in range(5):
        os.link(top / "file", top / f"name{number}")
    (top / "sparse").touch()
    os.truncate(top / "sparse", 1000 * MB)
    (top / "link").symlink_to(tmp_path)
    assert size_of(top) == pytest.approx(MB, abs=SLACK)


def test_a_clone_does_not_count_what_it_shares_with_its_original(tmp_path):
    (stage := tmp_path / "stage").mkdir()
    (tmp_path / "original").write_bytes(os.urandom(MB))
    os.link(tmp_path / "original", stage / "shared")
    (stage / "own").write_bytes(os.urandom(2 * MB))
    assert measure([], [str(stage)], 0).bytes == pytest.approx(2 * MB, abs=SLACK)


def test_a_file_cannot_be_dated_back_to_pass_for_inherited(tmp_path):
    (old := tmp_path / "old").write_bytes(os.urandom(MB))
    since_ns = old.stat().st_ctime_ns + 1
    (new := tmp_path / "new").write_bytes(os.urandom(2 * MB))
    while os.utime(new, (0, 0)) or new.stat().st_ctime_ns < since_ns:
        time.sleep(0.005)
    tally = measure([str(tmp_path)], [], since_ns)
    assert (tally.files, tally.changed_files) == (2, 1)
    assert tally.changed_bytes == pytest.approx(2 * MB, abs=SLACK)


def test_no_depth_hides_a_file_or_keeps_it_from_being_deleted(tmp_path):
    (top := tmp_path / "top").mkdir()
    nest(top, 1500)
    tally = measure([str(top)], [], 0)
    assert remove_tree(str(top))
    assert (tally.files, tally.bytes >= MB, top.exists()) == (1501, True, False)


def test_deleting_opens_closed_folders_and_touches_nothing_outside(tmp_path):
    (closed := tmp_path / "top/a/closed").mkdir(parents=True)
    (outside := tmp_path / "outside").mkdir(mode=0o500)
    (shared := tmp_path / "shared").touch(0o400)
    os.link(shared, closed / "name")
    (closed / "link").symlink_to(outside)
    for folder in (closed, closed.parent, tmp_path / "top"):
        folder.chmod(0)
    assert remove_tree(str(tmp_path / "top"))
    assert sorted(tmp_path.iterdir()) == [outside, shared]
    assert [each.stat().st_mode & 0o777 for each in (outside, shared)] == [0o500, 0o400]


def test_a_folder_that_is_moved_away_during_a_walk_does_not_lead_it_outside(tmp_path):
    top, outside = tmp_path / "top", tmp_path / "outside"
    for name in "ab":
        (top / name / "inner").mkdir(parents=True)
        (top / name / "inner" / f"in-{name}").touch()
        (outside / name / "foreign").mkdir(parents=True)
    seen = []
    for _, name, _ in walking._Walk(str(top)).entries():
        seen.append(name)
        if name.startswith("in-") and not (outside / "moved").exists():
            (top / name[-1]).rename(outside / "moved")
    assert {"in-a", "in-b"} <= set(seen)
    assert "foreign" not in seen


async def test_a_large_tree_is_measured_alike_by_another_process(tmp_path, monkeypatch):
    for number in range(20):
        (tmp_path / str(number)).write_bytes(os.urandom(10_000))
    here = await FolderMeter().usage([tmp_path, tmp_path / "missing"], [], 0)
    monkeypatch.setattr(folders, "_FEW_FILES", 5)
    assert await FolderMeter().usage([tmp_path, tmp_path / "missing"], [], 0) == here
    assert here.total.files == 20
