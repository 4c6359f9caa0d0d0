import errno
import os
import random
import tempfile
import traceback
from pathlib import Path

import pytest

from gateway.sandboxes.backends.base import User
from gateway.sandboxes.stages.cloning import Treatment
from gateway.sandboxes.stages.folders import make_stages, remove_stage
from gateway.sandboxes.sync import base_tree
from tests.support.bases import Base, File, Folder, Link, random_tree, whole

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
USER = 54321


def staged(origin, user=None, **treatment):
    """The stage of a `Base`, as another."""
    top, user = origin.folder.parent, user or User(os.geteuid(), os.getegid())
    folder = top / "stages/workspace"
    base = base_tree.Base(folder, "/w", user, (), frozenset(), 1000, origin=origin.folder)
    make_stages([base], Treatment(**treatment), scratch_bytes=10)
    return Base(top, folder=folder)


def is_shared(name, *bases):
    return len({(each.folder / name).lstat().st_ino for each in bases}) == 1


def clone_and_remove_random_trees(top):
    for seed in range(10):
        origin = Base(top / str(seed), random_tree(random.Random(seed)))
        stage = staged(origin)
        assert stage.read() == origin.first
        remove_stage(stage.folder.parent)
        assert not stage.folder.parent.exists() and origin.read() == origin.first


def test_a_stage_has_what_its_origin_has_and_is_removed_without_touching_that(tmp_path):
    clone_and_remove_random_trees(tmp_path)


def test_times_and_hard_links_are_kept_and_no_link_is_followed(tmp_path):
    origin = Base(tmp_path, {"a": "1", "out": Link(str(tmp_path))})
    os.link(origin.folder / "a", origin.folder / "b")
    os.utime(origin.folder / "a", ns=(0, 1234))
    stage = staged(origin)
    assert (stage.folder / "a").samefile(stage.folder / "b") and not is_shared("a", origin, stage)
    assert (stage.folder / "a").stat().st_mtime_ns == 1234
    assert stage.read()["out"] == Link(str(tmp_path))
    assert stage.folder.parent.stat().st_mode & 0o777 == 0o700


def test_only_hidden_files_scratch_and_git_objects_share_their_bytes(tmp_path):
    shared = ["key", "keys/one", "node_modules/m", ".git/objects/ab/cd"]
    own = ["objects/ab/cd", ".git/HEAD", "source"]
    origin = Base(tmp_path, dict.fromkeys([*shared, *own, ".git/index.lock"], "1"))
    os.link(origin.folder / "source", origin.folder / "node_modules/source")
    stage = staged(origin, hidden={"/w/key", "/w/keys"}, scratch={"/w/node_modules"})
    assert [name for name in (*shared, *own) if is_shared(name, origin, stage)] == shared
    assert not (stage.folder / ".git/index.lock").exists()


def test_what_is_excluded_or_no_plain_file_leaves_only_its_name(tmp_path):
    origin = Base(tmp_path, {"state/token": "secret", "db": "secret"})
    os.link(origin.folder / "db", origin.folder / "z")
    os.mkfifo(origin.folder / "pipe")
    folder = staged(origin, excluded={"/w/state", "/w/db"}).folder
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0}
    assert [(folder / name).stat().st_size for name in ("db", "z", "pipe")] == [0, 0, 0]
    (folder / "state").rmdir()


@pytest.mark.linux
def test_from_another_file_system_scratch_is_copied_while_there_is_room(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        tree = {"key": "secret", "large/m": "x" * 11, "small/m": "x"}
        origin = Base(Path(other), tree)
        base = base_tree.Base(
            tmp_path / "stages/w",
            "/w",
            User(os.geteuid(), 0),
            (),
            frozenset(),
            9,
            origin=origin.folder,
        )
        make_stages([base], Treatment(hidden={"/w/key"}, scratch={"/w/large", "/w/small"}), 10)
    assert Base(tmp_path, folder=base.folder).read() == whole(
        {"key": "secret", "large": Folder(), "small/m": "x"}
    )


@pytest.mark.parametrize("links", [True, False])
def test_on_one_device_too_only_scratch_that_can_be_linked_is_free(tmp_path, monkeypatch, links):
    def between_bind_mounts(*arguments, **options):
        raise OSError(errno.EXDEV, "another mount")

    origin = Base(tmp_path, tree := {"large/d/m": "x" * 11})
    if not links:
        monkeypatch.setattr(os, "link", between_bind_mounts)
    stage = staged(origin, scratch={"/w/large"})
    assert stage.read() == whole(tree if links else {"large": Folder()})


def test_a_clone_that_fails_leaves_nothing(tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "utime", full)
    with pytest.raises(OSError, match="full"):
        staged(Base(tmp_path, {"a": "1"}))
    assert not any((tmp_path / "stages").iterdir())


@needs_root
@pytest.mark.extended
def test_root_keeps_owners_and_copies_nothing_that_the_user_may_not_read(tmp_path):
    origin = Base(tmp_path, {"own": File("1", 0o600), "roots": File("secret", 0o600)})
    os.chown(origin.folder / "own", USER, USER)
    stage = staged(origin, User(USER, USER))
    assert stage.read() == {"own": File("1", 0o600), "roots": File("", 0)}
    assert (stage.folder / "own").stat().st_uid == USER


@needs_root
@pytest.mark.extended
def test_an_ordinary_user_clones_and_removes_read_only_folders():
    with tempfile.TemporaryDirectory() as top:
        os.chown(top, USER, USER)
        if (child := os.fork()) == 0:
            try:
                os.setgid(USER)
                os.setuid(USER)
                clone_and_remove_random_trees(Path(top))
                origin = Base(Path(top), {"closed": Folder(0), "file": File("1", 0)})
                remove_stage(staged(origin).folder)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
