"""Applying a repository's changes beside the user's git, across crashes, and as a whole session."""

import os
import shutil
from itertools import count

import pytest

from gateway.calls.changes.netting import net_of
from gateway.calls.changes.record import StoredSnapshot
from gateway.core.changes import ChangedMeanwhile, NotApplied
from gateway.sessions.changes.git import updating, without_changed, writer
from tests.support.git_sequences import SEQUENCES
from tests.support.repositories import Workbench, described

pytestmark = pytest.mark.slow
LIBRARY = "git init -q lib; (cd lib; echo 1 > l; git add l; git commit -qm lib)"


@pytest.fixture
def bench(tmp_path):
    bench = Workbench(tmp_path)
    yield bench
    bench.close()


def apply(bench, repositories):
    with updating(repositories, bench.bases, bench.contents, "chg_1") as git:
        git.commit()


@pytest.mark.extended
def test_it_finishes_after_a_crash_at_any_rename(bench, tmp_path, monkeypatch):
    bench.host(f"git pack-refs --all; {LIBRARY}")
    script = (
        "git commit -q --allow-empty -m x; git branch -m side side/x; git rm -q --cached b;"
        "git remote add up ../up; mv lib/.git src"
    )
    repositories = bench.call(script, allow=False).changes.repositories
    bench.close()
    first = shutil.copytree(bench.base, tmp_path / "first")
    apply(bench, repositories)
    expected = described(bench.base)

    class Crash(BaseException):
        pass

    for renames in count():
        shutil.rmtree(bench.base)
        shutil.copytree(first, bench.base)
        left, move = iter(range(renames)), writer.GitWriter.move

        def crashing(self, source, target, left=left, move=move):
            if next(left, None) is None:
                raise Crash
            move(self, source, target)

        with monkeypatch.context() as patch:
            patch.setattr(writer.GitWriter, "move", crashing)
            patch.setattr(writer.GitWriter, "close", lambda self: None)
            try:
                apply(bench, repositories)
                finished = True
            except Crash:
                finished = False
        apply(bench, repositories)
        assert described(bench.base) == expected, renames
        if finished:
            break
    assert renames > 10


def test_it_waits_for_the_users_lock_and_leaves_it(bench, monkeypatch):
    monkeypatch.setattr(writer, "_LOCK_WAIT_S", 0.05)
    repositories = bench.call("git rm -q --cached b", allow=False).changes.repositories
    bench.host("touch .git/index.lock")
    with pytest.raises(NotApplied, match=r"index\.lock") as raised:
        apply(bench, repositories)
    assert raised.value.may_pass
    assert bench.host("find .git -name '*.lock'") == ".git/index.lock\n"


def test_it_follows_no_link_in_the_git_folder(bench, tmp_path):
    repositories = bench.call("git branch topic/x", allow=False).changes.repositories
    bench.host("mkdir ../outside; ln -s ../../../../outside .git/refs/heads/topic")
    with pytest.raises((ChangedMeanwhile, NotApplied, OSError)):
        apply(bench, repositories)
    assert not os.listdir(tmp_path / "outside")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write for another user")
def test_what_root_makes_belongs_to_the_bases_owner(bench):
    changes = bench.call(f"echo 3 > a; git commit -qam x; {LIBRARY}", allow=False).changes
    bench.host("chown -R 1234:1234 .")
    bench.writer.apply(changes, bench.bases)
    assert bench.host("git log -1 --format=%s; find . ! -uid 1234 -o ! -gid 1234") == "x\n"


def test_an_undo_leaves_out_a_repository_that_the_user_has_worked_in(bench):
    changes = bench.call(f"git branch x; {LIBRARY}").changes.inverse("chg_2")
    bench.host("git -C lib branch mine")
    rest, names = without_changed(changes.repositories, bench.bases, bench.contents)
    assert [each.worktree for each in rest] == [bench.top]
    assert names == [f"refs/heads/mine in {bench.top}/lib"]


@pytest.mark.extended
@pytest.mark.parametrize(
    "name",
    [
        "rebase resolved",
        "stashes",
        "branch",
        "push",
        "replace a clone",
        "move a clone",
        "submodule removed",
        "submodule absorbed",
        "worktree moved",
    ],
)
def test_a_whole_session_is_undone_and_redone_at_once(name, bench):
    steps = SEQUENCES[name]
    if "clone" in name:
        bench.host(steps[0])
        steps = ["git -C lib commit -q --allow-empty -m more", *steps[1:]]
    first = described(bench.base)
    sets = [StoredSnapshot(each.changes, {}) for step in steps if (each := bench.call(step))]
    last = described(bench.base)
    undo = bench.undo(net_of(sets, "chg_net").stored.changes)
    assert described(bench.base) == first
    bench.undo(undo)
    assert described(bench.base) == described(bench.copy, bench.base) == last
