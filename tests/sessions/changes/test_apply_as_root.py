"""Applying for another user, as an ordinary user, and on a disk that is really full."""

import os
import random
import struct
import subprocess
import tempfile
import traceback
from pathlib import Path

import pytest

from gateway.core.changes import NotApplied
from gateway.host.system import POSIX_ACL
from tests.support.bases import Base, File, Folder, Link, random_tree, whole

pytestmark = [pytest.mark.extended, pytest.mark.skipif(os.geteuid() != 0, reason="needs root")]
USER = 54321


def owner_of(path):
    return path.lstat().st_uid, path.lstat().st_gid


def test_new_things_belong_to_the_bases_owner_and_replaced_files_to_theirs(tmp_path):
    base = Base(tmp_path, {"old": "1"})
    os.chown(base.folder, USER, USER)
    os.chown(base.folder / "old", 7, 8)
    base.apply(base.changes({"old": "2", "new/file": "", "new/link": Link("file")}))
    owners = {path: owner_of(base.folder / path) for path in base.read()}
    assert owners == {"old": (7, 8)} | dict.fromkeys(["new", "new/file", "new/link"], (USER, USER))


@pytest.mark.parametrize(
    ("owner", "mode", "after", "lands"),
    [
        ((0, 0), 0o755, {"x/file": "new"}, False),
        ((0, 0), 0o755, {"x/file": "old", "x/new": ""}, False),
        ((0, 0), 0o755, {}, False),
        ((0, 0), 0o777, {"x/file": "new"}, True),
        ((0, 0), 0o1777, {"x/file": "new"}, False),
        ((0, 0), 0o777, {"x/file": "old", "x": Folder(0o700)}, False),
        ((0, USER), 0o775, {"x/file": "new"}, True),
        ((0, USER), 0o757, {"x/file": "new"}, False),
        ((USER, 0), 0o555, {"x/file": "new"}, True),
    ],
)
def test_root_does_only_what_the_bases_owner_could(tmp_path, owner, mode, after, lands):
    base = Base(tmp_path, {"x": Folder(mode), "x/file": "old"})
    os.chown(base.folder, USER, USER)
    os.chown(base.folder / "x", *owner)
    after = after and {"x": Folder(mode)} | after
    if lands:
        base.apply(base.changes(after))
    else:
        with pytest.raises(NotApplied, match="no permission"):
            base.apply(base.changes(after))
    assert base.read() == (whole(after) if lands else base.first)


@pytest.mark.parametrize("granted", [5, 7])
def test_a_folders_acl_counts(tmp_path, granted):
    base = Base(tmp_path, {"x": Folder()})
    os.chown(base.folder, USER, USER)
    entries = [(1, 7, 0), (2, granted, USER), (4, 7, 0), (16, 7, 0), (32, 12 - granted, 0)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *each) for each in entries)
    os.setxattr(base.folder / "x", POSIX_ACL, acl)
    changes = base.changes({"x/new": ""})
    if granted == 7:
        base.apply(changes)
    else:
        with pytest.raises(NotApplied, match="no permission"):
            base.apply(changes)
    assert ("x/new" in base.read()) == (granted == 7)


def test_an_ordinary_user_writes_what_they_made_read_only():
    def work(top):
        closed = {"x": Folder(0), "x/y": Folder(0o100), "x/y/file": File("1", 0)}
        for seed in range(60):
            chance = random.Random(seed)
            base, after = Base(top / str(seed), random_tree(chance)), random_tree(chance)
            changes = base.changes(after)
            base.apply(changes)
            assert base.read() == after
            closing = base.changes(closed, before=after)
            base.apply(closing)
            assert base.writer.changed_since(closing.inverse("open"), base.bases) == []
            assert (base.folder / "x").stat().st_mode & 0o777 == 0
            base.apply(closing.inverse("open"))
            base.apply(changes.inverse("undo"))
            assert base.read() == base.first
            base.writer.keep_scratch(changes.files, base.bases)
            assert base.read() == after

    with tempfile.TemporaryDirectory() as top:
        os.chown(top, USER, USER)
        if (child := os.fork()) == 0:
            try:
                os.setgid(USER)
                os.setuid(USER)
                work(Path(top))
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("state_too", [False, True])
def test_a_full_disk_loses_nothing(tmp_path, state_too):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk]).returncode:
        pytest.skip("This machine does not let root mount.")
    try:
        base = Base(disk if state_too else tmp_path, {"a": "old", "b": "old"}, disk / "base")
        after = {"a": "1" * 9000, "c/d": "2" * 9000}
        changes, filler, refusals = base.changes(after), disk / "filler", 0
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(300_000))
        while True:
            try:
                base.apply(changes)
                break
            except NotApplied as error:
                refusals += 1
                assert (error.may_pass, base.read()) == (True, base.first)
                os.truncate(filler, filler.stat().st_size - 4096)
        assert (refusals >= 6, base.read()) == (True, whole(after))
    finally:
        subprocess.run(["umount", disk], check=True)
