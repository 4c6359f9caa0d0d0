"""Applying is cut at each system call that changes something, and then called again."""

import errno
import fcntl
import itertools
import os
from contextlib import contextmanager, suppress

import pytest

from gateway.core.changes import STAGING_PREFIX, ChangedMeanwhile, NotApplied
from gateway.host import system
from gateway.sessions.changes.writing.journal import Journal
from gateway.sessions.changes.writing.swaps import Swaps
from tests.support.bases import Base, File, Folder, Link, whole

BEFORE = {
    "edited": "old",
    "gone/file": "gone",
    "grows": "file",
    "shrinks/inner/file": "inner",
    "src": Folder(0o555),
    "src/z": "z",
}
AFTER = {
    "edited": "new",
    "grows/file": "grown",
    "new": Folder(0o500),
    "new/file": "added",
    "shrinks": Link("edited"),
    "src": Folder(0o555),
    "src/z": File("z", 0o755),
}
NEED_SPACE = ["write", "mkdir", "symlink", "link", "rename", "fsync", "fdatasync", "fchown"]
CHANGING = [*NEED_SPACE, "unlink", "rmdir", "fchmod"]


@pytest.fixture(autouse=True, params=["exchange", "no exchange"])
def file_system(request, monkeypatch):
    if request.param == "no exchange":
        monkeypatch.setattr(system, "rename", lambda *_: False)
    # These tests cut no power, so they need not wait for the disk.
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    monkeypatch.setattr(os, "fdatasync", lambda fd: None, raising=False)
    monkeypatch.delattr(fcntl, "F_FULLFSYNC", raising=False)


@contextmanager
def at_call(number, act, names=CHANGING):
    calls, reached = itertools.count(), []

    def wrap(real):
        def wrapped(*arguments, **options):
            if next(calls) == number:
                reached.append(number)
                act()
            return real(*arguments, **options)

        return wrapped

    with pytest.MonkeyPatch.context() as patch:
        for name in filter(vars(os).__contains__, names):
            patch.setattr(os, name, wrap(getattr(os, name)))
        patch.setattr(system, "rename", wrap(system.rename))
        yield reached


def crash(base, changes, number, racing_save=None):
    """False if applying ended before that call."""
    if (child := os.fork()) == 0:
        code = 1
        try:
            if racing_save:
                save_before_swapping(base, racing_save, pytest.MonkeyPatch())
            with at_call(number, lambda: os._exit(9)), suppress(ChangedMeanwhile):
                base.apply(changes)
            code = 0
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, 9)
    return code == 9


def save_before_swapping(base, path, patch):
    take = Swaps.take

    def racing(self, step):
        if step.path == f"/workspace/{path}":
            base.save(path, "raced")
        return take(self, step)

    patch.setattr(Swaps, "take", racing)


def crashes(tmp_path, racing_save=None):
    for number in itertools.count():
        base = Base(tmp_path / str(number), BEFORE)
        changes = base.changes(AFTER)
        if not crash(base, changes, number, racing_save):
            assert number > 30
            return
        yield base, changes


def recover(base, changes):
    """What the base must hold, apart from the user's own changes."""
    try:
        base.apply(changes)
    except ChangedMeanwhile:
        return whole(BEFORE)
    return whole(AFTER)


def without_saved(tree):
    return {path: each for path, each in tree.items() if ".callgate-saved-" not in path}


@pytest.mark.extended
@pytest.mark.slow
def test_a_second_call_finishes(tmp_path):
    for base, changes in crashes(tmp_path):
        base.apply(changes)
        assert base.read() == whole(AFTER)


@pytest.mark.extended
@pytest.mark.slow
def test_a_save_while_no_gateway_ran_is_kept(tmp_path):
    for base, changes in crashes(tmp_path):
        base.save("edited", "mine")
        expected = recover(base, changes)
        assert without_saved(base.read()) == expected | {"edited": File("mine")}


@pytest.mark.extended
@pytest.mark.slow
def test_a_save_that_was_displaced_when_the_crash_came_is_put_back(tmp_path):
    for base, changes in crashes(tmp_path, racing_save="src/z"):
        raced = File("raced") in base.read().values()
        recover(base, changes)
        assert base.read() == (whole(BEFORE | {"src/z": "raced"}) if raced else whole(AFTER))


@pytest.mark.extended
def test_a_displaced_save_and_a_later_one_are_both_kept(tmp_path):
    both = 0
    for base, changes in crashes(tmp_path, racing_save="edited"):
        tree = base.read()
        displaced = File("raced") in tree.values() and tree.get("edited") != File("raced")
        base.save("edited", "later")
        expected = recover(base, changes) | {"edited": File("later")}
        assert without_saved(base.read()) == expected
        if displaced:
            both += 1
            assert base.read()["edited.callgate-saved-1"] == File("raced")
    assert both


@pytest.mark.extended
def test_it_finishes_if_the_user_removed_the_temporary_files(tmp_path):
    for base, changes in crashes(tmp_path):
        # A spare is the user's own file, between two renames.
        for path in base.folder.rglob(f"{STAGING_PREFIX}*"):
            if (path.is_symlink() or path.is_file()) and not path.name.endswith("spare"):
                path.unlink()
        base.apply(changes)
        assert base.read() == whole(AFTER)


@pytest.mark.extended
def test_no_temporary_file_stays_in_a_folder_that_the_user_renamed(tmp_path):
    for base, changes in crashes(tmp_path):
        (base.folder / "src").rename(base.folder / "lib")
        recover(base, changes)
        tree = base.read()
        assert not [path for path in tree if STAGING_PREFIX in path]
        assert any(each.text == "z" for path, each in tree.items() if path.startswith("lib/"))


@pytest.mark.extended
def test_recovery_can_itself_be_cut(tmp_path):
    for first, second in itertools.product(range(20, 110, 7), range(0, 60, 5)):
        base = Base(tmp_path / f"{first}-{second}", BEFORE)
        changes = base.changes(AFTER)
        crash(base, changes, first, racing_save="src/z" if first % 2 else None)
        raced = File("raced") in base.read().values()
        crash(base, changes, second)
        recover(base, changes)
        assert base.read() == (whole(BEFORE | {"src/z": "raced"}) if raced else whole(AFTER))


def test_a_full_disk_at_any_step_leaves_the_base_as_it_was(tmp_path):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    refusals = 0
    for number in itertools.count():
        base = Base(tmp_path / str(number), BEFORE)
        changes = base.changes(AFTER)
        with at_call(number, full, NEED_SPACE) as reached:
            try:
                base.apply(changes)
            except NotApplied as error:
                refusals += 1
                assert error.may_pass
                assert base.read() == whole(BEFORE)
        if not reached:
            break
        base.apply(changes)
        assert base.read() == whole(AFTER)
    assert refusals > 20


def test_a_set_lands_after_a_power_cut_that_kept_its_staged_files_and_lost_its_journal(tmp_path):
    base = Base(tmp_path, {"edited": "old"})
    changes = base.changes({"edited": "new", "folder/added": "added"})
    if (child := os.fork()) == 0:
        Journal.mark = lambda *arguments, **options: os._exit(9)
        try:
            base.apply(changes)
        finally:
            os._exit(1)
    os.waitpid(child, 0)
    assert any(STAGING_PREFIX in path for path in base.read())
    base.writer.forget(changes.id)
    base.apply(changes)
    assert base.read() == whole({"edited": "new", "folder/added": "added"})
