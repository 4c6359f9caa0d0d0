import os
import random
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gateway.core.changes import STAGING_PREFIX, ChangedMeanwhile, FileChange, NotApplied
from gateway.core.repositories import RepositoryChange
from gateway.host import system
from gateway.sessions.changes.writing import attempt, tree
from gateway.sessions.changes.writing.swaps import Swaps
from tests.support.bases import Base, File, Folder, Link, random_tree, set_of, whole

KINDS = {
    "nothing": {},
    "file": {"x": "text"},
    "program": {"x": File("text", 0o755)},
    "link": {"x": Link("text")},
    "empty folder": {"x": Folder(0o700)},
    "full folder": {"x/a/b": "deep", "x/link": Link("..")},
}


def just_before_swapping(monkeypatch, act):
    take, waiting = Swaps.take, [act]

    def racing(self, step):
        if waiting:
            waiting.pop()()
        return take(self, step)

    monkeypatch.setattr(Swaps, "take", racing)


@pytest.mark.parametrize("before", KINDS)
@pytest.mark.parametrize("after", KINDS)
def test_any_kind_becomes_any_other(tmp_path, before, after):
    base = Base(tmp_path, KINDS[before])
    base.apply(base.changes(KINDS[after]))
    assert base.read() == whole(KINDS[after])


@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_any_set_lands_and_its_inverse_restores_exactly(tmp_path, monkeypatch, seed, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(system, "rename", lambda *_: False)
    chance = random.Random(seed)
    base, after = Base(tmp_path, random_tree(chance)), random_tree(chance)
    changes = base.changes(after)
    assert base.writer.changed_since(changes, base.bases) == []
    base.apply(changes)
    assert base.read() == whole(after)
    base.apply(changes.inverse("undo"))
    assert base.read() == base.first


@pytest.mark.parametrize("seed", range(40))
def test_a_set_without_its_changed_paths_lands_whatever_the_user_did(tmp_path, seed):
    chance = random.Random(seed)
    base = Base(tmp_path, random_tree(chance))
    changes = base.changes(random_tree(chance), before=random_tree(chance))
    changed = base.writer.changed_since(changes, base.bases)
    rest = [change for change in changes.files if change.path not in changed]
    base.apply(set_of(*rest))
    tree, touched = base.read(), {change.path.removeprefix("/workspace/") for change in rest}
    assert all(tree[path] == each for path, each in base.first.items() if path not in touched)


@pytest.mark.parametrize("racing", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "user", "path"),
    [
        ({"x": "old"}, {"x": "new"}, lambda base: base.save("x", "mine"), "x"),
        ({"x": "old"}, {"x": "new"}, lambda base: (base.folder / "x").write_text("OLD"), "x"),
        ({"x": "old"}, {"x": "new"}, lambda base: (base.folder / "x").chmod(0o600), "x"),
        ({"x": "old"}, {"x": "new"}, lambda base: (base.folder / "x").unlink(), "x"),
        ({"x": "old"}, {}, lambda base: base.save("x", "mine"), "x"),
        ({}, {"x": "new"}, lambda base: base.save("x", "mine"), "x"),
        ({}, {"x/y": "new"}, lambda base: base.save("x", "mine"), "x"),
        ({"x/y": "old"}, {"x": "new"}, lambda base: base.save("x/z", "mine"), "x"),
        ({"x/y/z": "old"}, {"x": Link("a")}, lambda base: base.save("x/y/.env", "mine"), "x"),
    ],
)
def test_the_users_change_wins(tmp_path, monkeypatch, racing, before, after, user, path):
    base, expected = Base(tmp_path, before | {"a": "1"}), Base(tmp_path / "2", before | {"a": "1"})
    user(expected)
    if racing:
        just_before_swapping(monkeypatch, lambda: user(base))
    else:
        user(base)
    with pytest.raises(ChangedMeanwhile) as refusal:
        base.apply(base.changes(after | {"a": "2"}))
    assert refusal.value.paths[0].startswith(f"/workspace/{path}")
    assert base.read() == expected.read()


def test_what_is_already_so_is_no_conflict_but_has_changed_since(tmp_path):
    after = {"edited": "new", "folder/added": "new"}
    base = Base(tmp_path, after)
    changes = base.changes(after, before={"edited": "old", "gone/file": "old"})
    assert base.writer.changed_since(changes, base.bases) == [
        f"/workspace/{path}" for path in ("edited", "folder/added", "gone/file")
    ]
    base.apply(changes)
    assert base.read() == whole(after)


def test_a_deleted_folder_stays_while_it_holds_something_else(tmp_path):
    base = Base(tmp_path, {"x/y/file": "1", "x/y/.env": "hidden"})
    base.apply(base.changes({}, before={"x/y/file": "1"}))
    assert base.read() == whole({"x/y/.env": "hidden"})


def test_missing_parents_are_made_at_any_depth(tmp_path):
    base, path = Base(tmp_path), "d/" * 300 + "file"
    base.apply(set_of(base.change(path, None, "deep")))
    assert base.read() == whole({path: "deep"})
    base.apply(base.changes({"d": "flat"}, before={path: "deep"}))
    assert base.read() == whole({"d": "flat"})


def test_a_set_lands_once_until_it_is_forgotten(tmp_path):
    base = Base(tmp_path, {"edited": "old", "empty": Folder()})
    changes = base.changes({"edited": "new", "added": "new"})
    base.apply(changes)
    base.save("edited", "old")
    (base.folder / "added").unlink()
    (base.folder / "empty").mkdir(0o700)
    base.apply(changes)
    assert base.read() == whole({"edited": "old", "empty": Folder(0o700)})
    base.writer.forget(changes.id)
    assert not list(base.journals.glob("*.journal"))


def test_of_two_sets_that_replace_the_same_files_one_lands(tmp_path):
    base = Base(tmp_path, dict.fromkeys("abcdef", "old"))
    sets = [base.changes(dict.fromkeys("abcdef", str(number))) for number in range(4)]
    with ThreadPoolExecutor(4) as threads:
        errors = [each.exception() for each in [threads.submit(base.apply, one) for one in sets]]
    assert sum(isinstance(error, ChangedMeanwhile) for error in errors) == 3
    assert base.read() == whole(dict.fromkeys("abcdef", str(errors.index(None))))


def test_a_set_spans_bases(tmp_path):
    base, other = Base(tmp_path), Base(tmp_path / "other", {"x": "mine"})
    base.bases["/data"] = other.folder
    files = [FileChange(path, None, base.version("new")) for path in ("/data/x", "/workspace/x")]
    with pytest.raises(ChangedMeanwhile):
        base.apply(set_of(*files))
    assert base.read() == {}
    (other.folder / "x").unlink()
    base.apply(set_of(*files))
    assert base.read() == other.read() == whole({"x": "new"})


@pytest.mark.parametrize(
    "path",
    [
        *("/workspace", "/workspace2/x", "x", "/workspace/", "/workspace/../x", "/workspace/./x"),
        *("/workspace/a//b", "/workspace/a\0", "/workspace/.git", "/workspace/a/.GiT/config"),
        *("/workspace/.g\u200cit/config", f"/workspace/{STAGING_PREFIX}x", "/workspace/\ud800"),
        *("/workspace/\udcc3\udca9", "/workspace/" + "x" * 300, "/workspace/new/" + "x" * 300),
    ],
    ids=lambda path: ascii(path)[:40],
)
def test_a_path_that_may_not_be_written_is_refused(tmp_path, path):
    base = Base(tmp_path)
    files = [base.change("fine", None, "1"), FileChange(path, None, base.version("2"))]
    for write in (
        lambda: base.apply(set_of(*files)),
        lambda: base.writer.keep_scratch(files[1:], base.bases),
    ):
        assert base.read() == {}
        with pytest.raises(NotApplied):
            write()


@pytest.mark.parametrize("link", ["was there", "in the set", "replaces a folder", "races"])
def test_nothing_is_written_through_a_link(tmp_path, monkeypatch, link):
    outside = Base(tmp_path / "outside")
    out = Link(str(outside.folder))
    before = {"was there": out, "in the set": None}.get(link, Folder())
    base = Base(tmp_path, {"x": before} if before else {})
    files = [base.change("x/planted", None, "1")]
    if link == "races":

        def swap_for_a_link():
            shutil.rmtree(base.folder / "x")
            (base.folder / "x").symlink_to(outside.folder)

        just_before_swapping(monkeypatch, swap_for_a_link)
    elif link != "was there":
        files.insert(0, base.change("x", before, out))
    with pytest.raises(ChangedMeanwhile):
        base.apply(set_of(*files))
    assert outside.read() == {}


@pytest.mark.parametrize("after", ["new", File("old", 0o755)])
def test_nothing_is_written_through_a_hard_link(tmp_path, after):
    base = Base(tmp_path, {"x": "old"})
    os.link(base.folder / "x", base.folder / "twin")
    base.apply(base.changes({"x": after}))
    assert base.read() == whole({"x": after, "twin": "old"})


def test_a_pipe_is_neither_read_nor_replaced(tmp_path):
    base = Base(tmp_path)
    os.mkfifo(base.folder / "x")
    with pytest.raises(ChangedMeanwhile):
        base.apply(set_of(base.change("x", "", "new")))


def test_no_set_id_or_sticky_bit_lands(tmp_path):
    base = Base(tmp_path, {"old": Folder(0o700)})
    base.apply(base.changes({"x": File("", 0o7755), "new": Folder(0o7555), "old": Folder(0o7755)}))
    assert base.read() == {"x": File("", 0o755), "new": Folder(0o555), "old": Folder()}


def test_a_file_gets_its_time_as_nearly_as_it_can(tmp_path):
    base, times = Base(tmp_path), {"exact": 1_600_000_000_123_456_789, "late": 10**40, "now": 0}
    base.apply(
        set_of(
            *(
                FileChange(f"/workspace/{name}", None, replace(base.version(""), mtime_ns=time))
                for name, time in times.items()
            )
        )
    )
    exact, late, now = ((base.folder / name).stat().st_mtime_ns for name in times)
    assert times["exact"] == exact < now < late


@pytest.mark.linux
def test_a_replaced_file_keeps_its_attributes(tmp_path):
    base = Base(tmp_path, {"x": "old"})
    try:
        os.setxattr(base.folder / "x", "user.tag", b"red")
    except OSError:
        pytest.skip("The file system has no extended attributes.")
    base.apply(base.changes({"x": "new"}))
    assert os.getxattr(base.folder / "x", "user.tag") == b"red"


@pytest.mark.parametrize("after", ["new", Link("new")])
@pytest.mark.parametrize("lose", [os.unlink, lambda path: os.truncate(path, 1)])
def test_content_that_is_gone_or_damaged_does_not_land(tmp_path, after, lose):
    base = Base(tmp_path, {"x": "old"})
    changes = base.changes({"a": "fine", "x": after})
    lose(base.contents.path(changes.files[1].after.digest))
    with pytest.raises(NotApplied, match="x is no longer stored"):
        base.apply(changes)
    assert base.read() == base.first


@pytest.mark.parametrize("undoable", [True, False])
def test_what_an_undoable_set_replaces_is_stored(tmp_path, undoable):
    base = Base(tmp_path, {"x": "old"})
    changes = replace(base.changes({}), undoable=undoable)
    digest = changes.files[0].before.digest
    os.unlink(base.contents.path(digest))
    base.apply(changes)
    assert (base.read(), base.contents.has(digest)) == ({}, undoable)


@contextmanager
def committing(commit):
    yield SimpleNamespace(commit=commit)


def test_files_go_back_if_git_cannot_commit(tmp_path, monkeypatch):
    base, seen = Base(tmp_path, {"x": "old", "gone/y": "1"}), []

    def commit():
        seen.append((base.folder / "x").read_text())
        raise NotApplied("Locked.")

    monkeypatch.setattr(attempt, "updating", lambda *_: committing(commit))
    with pytest.raises(NotApplied, match="Locked"):
        base.apply(base.changes({"x": "new", "new/z": "2"}))
    assert (seen, base.read()) == (["new"], base.first)


def test_once_git_has_begun_a_second_call_only_finishes(tmp_path, monkeypatch):
    base, commits = Base(tmp_path, {"x": "old"}), []
    changes = replace(base.changes({"y": "new"}), repositories=(RepositoryChange("/workspace"),))
    monkeypatch.setattr(attempt, "updating", lambda *_: committing(sys.exit))
    with pytest.raises(SystemExit):
        base.apply(changes)
    (base.folder / "y").unlink()
    monkeypatch.setattr(attempt, "updating", lambda *_: committing(lambda: commits.append(1)))
    base.apply(changes)
    base.apply(changes)
    assert (commits, base.read()) == ([1], {})


def test_a_late_write_to_a_displaced_file_is_kept(tmp_path, monkeypatch):
    base = Base(tmp_path, {"x": "old"})
    with open(base.folder / "x", "ab", buffering=0) as editor:
        monkeypatch.setattr(attempt, "updating", lambda *_: committing(lambda: editor.write(b"!")))
        base.apply(base.changes({"x": "new"}))
    assert base.read() == whole({"x": "new", "x.callgate-saved-1": "old!"})


@pytest.mark.parametrize("before", KINDS)
@pytest.mark.parametrize("after", KINDS)
def test_in_scratch_folders_the_last_writer_wins(tmp_path, before, after):
    base = Base(tmp_path, KINDS[before])
    changes = base.changes(KINDS[after], before={} if KINDS[after] else None)
    base.writer.keep_scratch(changes.files, base.bases)
    assert base.read().items() >= whole(KINDS[after]).items()
    assert base.read().keys() <= whole(KINDS[after]).keys() or after == "empty folder"


def test_scratch_follows_no_link_and_keeps_the_rest(tmp_path):
    outside = Base(tmp_path / "outside", {"kept": "1"})
    base, link = Base(tmp_path), Link(str(outside.folder))
    base.writer.keep_scratch([base.change(".venv/a", None, link)], base.bases)
    files = [
        base.change(".venv/a/kept", "1", None),
        base.change(".venv/a/planted", None, "2"),
        base.change(".venv/b", None, "3"),
    ]
    with pytest.raises(NotApplied, match="is not a folder"):
        base.writer.keep_scratch(files, base.bases)
    assert (outside.read(), base.read()) == (
        outside.first,
        whole({".venv/a": link, ".venv/b": "3"}),
    )


@pytest.mark.parametrize("added", [{"LOCKED/new": "x"}, {"NOTES": "1"}], ids=str)
def test_where_case_is_ignored_no_path_is_reached_by_another_spelling(tmp_path, monkeypatch, added):
    base = Base(tmp_path, {"locked/a": "1", "notes": "1"})
    monkeypatch.setattr(tree, "name_of", lambda path: path.rpartition("/")[2].lower())
    with pytest.raises(NotApplied, match="cannot tell"):
        base.apply(base.changes(added, before={}))
    assert base.read() == base.first
