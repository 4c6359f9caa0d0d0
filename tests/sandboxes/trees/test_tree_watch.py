import itertools
import os
import random
import shutil
import struct
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from gateway.host.late_events import LateFolderEvents
from gateway.sandboxes.trees import tree_watch
from gateway.sandboxes.trees.stamps import CLOSED, LISTED, folder_state, stamp_of
from gateway.sandboxes.trees.tree_watch import TooManyFiles, TreeWatch
from tests.support.copies import ORDINARY_USER, hand_over, write
from tests.support.watchers import watch_through_the_library


def watching(folder, max_files=1000, **options):
    return closing(TreeWatch(str(folder), "/top", lambda *_: LISTED, max_files, **options))


def walked(folder):
    paths = (Path(above, name) for above, a, b in os.walk(folder) for name in a + b)
    return {f"/top/{path.relative_to(folder)}": stamp_of(path.lstat()) for path in paths}


def contents(folder):
    files = (Path(above, name) for above, _, names in os.walk(folder) for name in names)
    plain = (path for path in files if not path.is_symlink())
    return {f"/top/{path.relative_to(folder)}": path.read_bytes() for path in plain}


def random_step(chance, top, outside):
    def path():
        return top.joinpath(*chance.choices("abc", k=chance.randint(1, 3)))

    a, b, text = path(), path(), str(chance.randrange(10))
    steps = [
        *[lambda: a.write_text(text), lambda: a.mkdir(parents=True), lambda: a.rename(b)] * 3,
        lambda: a.unlink(),
        lambda: shutil.rmtree(a),
        lambda: a.symlink_to("/nowhere/at/all"),
        lambda: a.chmod(chance.choice([0o700, 0o755])),
        lambda: a.rename(outside),
        lambda: outside.rename(a),
        lambda: (outside / "a").write_text(text),
    ]
    with suppress(OSError):
        chance.choice(steps)()


@pytest.mark.parametrize(
    ("watcher", "seed"),
    [
        *itertools.product(["inotify", "none"], range(8)),
        *(pytest.param("watchdog", seed, marks=pytest.mark.extended) for seed in range(2)),
    ],
)
def test_it_reports_every_change_and_ends_with_what_a_walk_finds(
    tmp_path, monkeypatch, seed, watcher
):
    chance, top = random.Random(seed), tmp_path / "top"
    top.mkdir()
    watch_through_the_library(monkeypatch)
    events = LateFolderEvents(str(top)) if watcher == "watchdog" else None
    with watching(top, events=events) as watch:
        if watcher == "none":
            watch.close()
        before, held = {}, {}
        for _ in range(80):
            for _ in range(chance.choice([1, 2, 12])):
                random_step(chance, top, tmp_path / "outside")
            now, holds, pending = walked(top), contents(top), watch.pending
            differing = {path for path, _ in (before.items() ^ now.items())}
            differing |= {path for path, _ in (held.items() ^ holds.items())}
            assert pending or not differing
            assert differing <= watch.scan()
            assert dict(watch.entries()) == now
            assert watch.count == len(now)
            before, held = now, holds


@pytest.mark.linux
def test_a_quiet_tree_has_nothing_pending(tmp_path):
    write(tmp_path, {"a/b": "x"})
    with watching(tmp_path) as watch:
        assert watch.scan() == {"/top/a", "/top/a/b"}
        assert not watch.pending
        assert watch.scan(everything=True) == set()


def test_a_rewrite_within_one_tick_of_the_clock_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(tree_watch, "_TICK_NS", 10**12)
    monkeypatch.setattr(tree_watch, "stamp_of", lambda *_: bytes(36))
    write(tmp_path, {"file": "1", "other": "1"})
    with watching(tmp_path) as watch:
        watch.scan()
        write(tmp_path, {"file": "2"})
        assert watch.scan() == {"/top/file"}


def test_a_write_through_a_hard_link_changes_every_name(tmp_path):
    write(tmp_path, {"a/file": "1", "b/": None, "c/": None})
    os.link(tmp_path / "a/file", tmp_path / "b/file")
    with watching(tmp_path) as watch:
        watch.scan()
        write(tmp_path, {"b/file": "22"})
        assert watch.scan() == {"/top/a/file", "/top/b/file"}
        os.link(tmp_path / "a/file", tmp_path / "c/gone")
        write(tmp_path, {"c/gone": "333"})
        write(tmp_path, {"c/gone": None})
        assert watch.scan(everything=True) == {"/top/a/file", "/top/b/file"}


@pytest.mark.linux
def test_after_an_overflow_every_folder_is_listed(tmp_path, monkeypatch):
    write(tmp_path, {"a/b/": None})
    with watching(tmp_path) as watch:
        watch.scan()
        write(tmp_path, {"a/b/lost": "x"})
        real_read = os.read

        def overflowing(fd, size):
            real_read(fd, size)
            monkeypatch.undo()
            return struct.pack("iIII", -1, 0x4000, 0, 0)

        monkeypatch.setattr(os, "read", overflowing)
        assert watch.scan() == {"/top/a/b/lost"}
        write(tmp_path, {"a/later": "x"})
        assert watch.scan() == {"/top/a/later"}


def test_it_recovers_from_too_many_files_once_they_are_removed(tmp_path):
    write(tmp_path, {"a/kept": "", **{f"z/{number}": "" for number in range(20)}})
    with watching(tmp_path, max_files=10) as watch:
        for _ in range(2):
            with pytest.raises(TooManyFiles):
                watch.scan()
        write(tmp_path, {"new": "", **{f"z/{number}": None for number in range(20)}})
        with suppress(TooManyFiles):  # It meets the new file before the removals.
            watch.scan()
        assert {"/top/new", "/top/a/kept"} <= watch.scan(everything=True)


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """The test runs as its owner, who is not root."""
    write(tmp_path, {"top/shut/file": "x"})
    hand_over(tmp_path)
    monkeypatch.chdir(tmp_path)
    user = os.geteuid()
    os.seteuid(user or ORDINARY_USER)
    yield Path("top")
    os.chmod("top/shut", 0o700)
    os.seteuid(user)


@pytest.mark.parametrize("mode", [0, 0o400, 0o100])
def test_a_folder_that_cannot_be_listed_is_closed_until_it_can(own_folder, mode):
    with watching(own_folder) as watch:
        watch.scan()
        (own_folder / "shut").chmod(mode)
        watch.scan()
        assert folder_state(watch.stamp("/top/shut")) == CLOSED
        (own_folder / "shut").chmod(0o755)
        assert "/top/shut/file" in watch.scan()
        assert dict(watch.entries()) == walked(own_folder)


def test_in_a_copy_a_shut_folder_is_opened_and_never_passes_for_a_deletion(own_folder):
    with watching(own_folder, repair=True) as watch:
        watch.scan()
        (own_folder / "shut").chmod(0)
        assert watch.scan() == {"/top/shut"}
        assert watch.stamp("/top/shut/file")


@pytest.mark.parametrize("seed", range(8))
def test_after_a_sketch_it_reports_every_change_and_nothing_else(tmp_path, seed):
    chance, top = random.Random(seed), tmp_path / "top"
    top.mkdir()
    for _ in range(60):
        random_step(chance, top, tmp_path / "outside")
    write(top, {".git/HEAD": "ref", "still/file": "as it was"})
    time.sleep(0.02)
    sealed_ns = time.time_ns()
    with watching(top) as watch:
        assert watch.sketch(sealed_ns) == {"/top/.git", "/top/.git/HEAD"}
        before = walked(top)
        for _ in range(12):
            random_step(chance, top, tmp_path / "outside")
        (top / "still/new").touch()
        after, reported = walked(top), watch.scan()
    assert {path for path, _ in before.items() ^ after.items()} <= reported
    assert "/top/still/file" not in reported


@pytest.mark.parametrize("set_back_ns", [0, 3600 * 10**9], ids=["same tick", "clock set back"])
def test_a_change_right_after_a_sketch_is_reported(tmp_path, set_back_ns):
    # A file whose times nobody has read is stamped by the coarse clock, even on recent kernels.
    for attempt in range(10):
        top = tmp_path / str(attempt)
        top.mkdir()
        os.close(os.open(top / "file", os.O_CREAT, 0o644))
        with watching(top) as watch:
            watch.sketch(time.time_ns() + set_back_ns)
            (top / "file").chmod(0o755)
            assert watch.scan() == {"/top/file"}


def test_a_change_is_reported_when_the_clock_is_set_back_after_a_sketch(tmp_path, monkeypatch):
    write(tmp_path, {"file": "old"})
    right_time = time.time_ns
    with watching(tmp_path) as watch:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda: right_time() + 3600 * 10**9)
            watch.sketch(time.time_ns() - 60 * 10**9)
        (tmp_path / "file").write_text("new")
        assert watch.scan() == {"/top/file"}


@pytest.mark.linux
def test_looking_again_in_turn_reaches_every_folder(tmp_path):
    top = tmp_path / "top"
    write(top, {f"{folder}/file": "old" for folder in "abcd"})
    with watching(top) as watch:
        watch.scan()
        for folder in "abcd":  # A write through a link that is then removed raises no event here.
            os.link(top / folder / "file", tmp_path / "link")
            (tmp_path / "link").write_text("changed")
            (tmp_path / "link").unlink()
        found = [watch.look_again_in_turn(2) or watch.scan() for _ in range(5)]
    assert set().union(*found) == {f"/top/{folder}/file" for folder in "abcd"}
    assert max(map(len, found)) == 1
