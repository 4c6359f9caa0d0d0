"""What the copy gets of the user's repositories."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.repositories import HISTORY, described, run

pytestmark = pytest.mark.slow
LIBRARY = "git init -q lib; (cd lib; echo 1 > l; git add l; git commit -qm lib)"


@pytest.mark.extended
@pytest.mark.parametrize(
    "setup",
    [
        HISTORY + "git gc -q; git update-index --index-version 4",
        HISTORY + "git update-index --split-index; echo 3 > a; echo 1 > n; git rm -q b; git add .",
        HISTORY + "git sparse-checkout set --sparse-index other",
        HISTORY.replace("init -q", "init -q --object-format=sha256"),
        f"mkdir ../up; cd ../up; {HISTORY} git clone -q --shared . ../base",
        f"mkdir ../up; cd ../up; {HISTORY} git clone -q --depth 1 file://$PWD ../base",
        f"mkdir ../up; cd ../up; {HISTORY} git config uploadpack.allowFilter true;"
        "git clone -q --filter=blob:none file://$PWD ../base",
        f"mkdir ../up; cd ../up; {HISTORY} git worktree add -q ../base side",
        f"mkdir ../up; cd ../up; {HISTORY} git clone -q --bare . ../b; cd ../b;"
        "git worktree add -q ../base side",
        f"mkdir ../up; cd ../up; {HISTORY} git init -q ..; cd ..; rmdir base;"
        "git submodule -q add ./up base",
    ],
    ids=[
        "v4",
        "split",
        "sparse",
        "sha256",
        "shared",
        "shallow",
        "partial",
        "linked",
        "bare",
        "sub",
    ],
)
def test_a_commit_lands_in_each_layout(setup, bench_for):
    bench = bench_for(setup)
    question = "git status --porcelain; git log --format=%H; git ls-files -st"
    before = bench.host(question)
    assert bench.look(question) == before

    snapshot = bench.call("echo 4 > a; git commit -qam more")

    assert (snapshot.notes, snapshot.concerns) == ((), ())
    assert bench.host(question) == bench.look(question) != before
    assert bench.host("git fsck --no-dangling; git log -1 --format=%s") == "more\n"
    bench.undo(snapshot.changes)
    assert bench.host(question) == before
    bench.host("git commit -q --allow-empty -m mine")
    assert bench.look("git log -1 --format=%s") == "mine\n"


def test_the_users_commands_enter(bench):
    for script in (
        "echo 3 > a; git commit -qam third; git branch -D side",
        "git gc -q --prune=now",
        "git merge -q clash || true",
        "git merge --abort; git switch -q clash; git rebase -q main || true",
        "git rebase --abort; git worktree add -q w",
        f"{LIBRARY}; git submodule -q add ./lib sub",
        "rm -rf lib; git worktree remove w",
    ):
        bench.host(script)
        bench.update()
        assert described(bench.copy, bench.base) == described(bench.base), script
    assert bench.call("git status") is None


def test_the_copy_is_never_broken_while_the_users_git_is_at_work(bench):
    work = """for n in $(seq 12); do
        echo $n >> src/c; git commit -qam $n; git branch -f b$((n % 3)); git tag t$n
        [ $((n % 2)) = 0 ] || git gc -q --prune=now
    done"""
    with ThreadPoolExecutor() as threads:
        user = threads.submit(bench.host, work)
        while not user.done():
            bench.look("git fsck --connectivity-only; git rev-parse HEAD side clash")
        user.result()
    assert bench.call("git status") is None
    assert described(bench.copy) == described(bench.base)


def test_secrets_in_the_config_do_not_enter(bench_for):
    bench = bench_for(
        HISTORY
        + """
        git remote add a https://ada:SECRET@example.com/a; git remote add b https://SECRET@x/b
        git remote add c ssh://git@example.com/c; git remote add d 'https://x/d?token=SECRET'
        git config http.extraHeader 'Authorization: SECRET'; git config github.token SECRET
        git config credential.helper '!echo password=SECRET'; git config include.path /SECRET
        git config url.https://SECRET@example.com/.insteadOf https://example.com/
        git config core.sshCommand 'ssh -i SECRET'; git config user.name 'Ada; #1'
        touch .git/refs/heads/side.lock
        """
    )
    assert bench.look("grep -rl SECRET . || true; find .git -name '*.lock'") == ""
    assert bench.look("git remote get-url a; git remote get-url c; git config user.name") == (
        "https://example.com/a\nssh://git@example.com/c\nAda; #1\n"
    )


def test_a_password_that_git_has_logged_does_not_enter(bench):
    bench.host(
        "git config url.$PWD.insteadOf https://ada:SECRET@example.com/a; git reset -q --hard @~;"
        "git pull -q https://ada:SECRET@example.com/a side; grep -q SECRET .git/logs/HEAD;"
        "sed -i 's, of .*, of https://example.com/a?token=SECRET,' .git/FETCH_HEAD"
    )
    before = bench.host("cat .git/logs/HEAD")
    assert bench.look("grep -rl SECRET . || true") == ""
    bench.call("git commit -q --allow-empty -m 'see https://example.com/?a'")
    bench.call("git commit -q --allow-empty -m next")
    assert bench.host("head -n -2 .git/logs/HEAD") == before


def test_denied_files_of_a_git_folder_do_not_enter(bench_for):
    bench = bench_for(
        HISTORY + "git remote add SECRET x; mkdir -p .git/hooks; echo SECRET > .git/hooks/mine;"
        "git commit -q --allow-empty -m SECRET; git reset -q HEAD~"
    )
    bench.update()
    bench.hide(".git/config", ".git/hooks/mine", ".git/logs/HEAD", ".git/logs/refs/heads/main")
    assert bench.look("grep -rl SECRET . || true") == ""
    bench.call("echo 3 > a; git commit -qam third")
    assert bench.host("git log -1 --format=%s; git remote; cat .git/hooks/mine") == (
        "third\nSECRET\nSECRET\n"
    )
    assert "SECRET" in bench.host("git reflog")


def test_a_repository_whose_objects_are_denied_does_not_enter(bench):
    bench.hide(".git/objects")
    assert bench.look("ls -A") == "a\nb\nsrc\n"
    assert "a rule denies" in bench.call("echo 3 > a").notes[0]
    assert bench.host("git status --porcelain") == " M a\n"


def test_the_users_hooks_run_in_the_sandbox(bench_for):
    hook = "printf '#!/bin/sh\\necho ran\\n' > hook; chmod +x hook; mkdir -p .git/hooks"
    bench = bench_for(f"{HISTORY} {hook}; ln -s ../../hook .git/hooks/pre-commit")
    assert bench.look("git commit -q --allow-empty -m x 2>&1") == "ran\n"


def test_git_reads_no_file_to_learn_that_it_is_unchanged_on_either_side(bench_for):
    bench = bench_for(HISTORY + "touch -d '1 hour ago' a b src/c; git update-index --refresh")
    stale = "git diff-files --name-only"
    assert bench.look(stale) == ""
    bench.call("echo 3 > a; touch -d '1 minute ago' a; git add a")
    assert bench.host(stale) == ""


def test_the_users_other_worktrees_are_out_of_reach(bench_for):
    bench = bench_for(HISTORY + "git worktree add -q ../other side")
    before = described(bench.base)
    assert bench.look("git worktree list | wc -l") == "1\n"
    assert bench.call("git worktree prune") is None
    assert "another worktree" in bench.call("git branch -f side main").refusal
    assert "another worktree named other" in bench.call("git worktree add -q other clash").refusal
    assert described(bench.base) == before
    assert bench.look("git status --porcelain; git worktree list | wc -l") == "1\n"


@pytest.mark.parametrize(
    ("setup", "kept", "why"),
    [
        ("git init -q; git config extensions.refStorage reftable", False, "reftable"),
        ('git init -q ../up; echo "gitdir: $PWD/../up/.git" > .git', False, "does not name"),
        ("git init -q ../up; ln -s ../up/.git .git", False, "neither a folder"),
        ("git init -q --bare plain; echo 'gitdir: plain' > .git", False, "not inside a .git"),
        (f"mkdir ../up; cd ../up; {HISTORY} git worktree add -q ../base side", True, "outside"),
        (f"mkdir ../up; cd ../up; {HISTORY} git clone -q --shared . ../base", True, "borrows"),
    ],
)
def test_a_repository_that_cannot_enter_is_explained_and_files_go_on(setup, kept, why, bench_for):
    bench = bench_for(setup, kept=kept)
    assert not os.path.lexists(bench.copy / ".git")
    (note,) = bench.call("echo 1 > new").notes
    assert why in note
    assert (bench.base / "new").exists()
    assert not bench.call("git init -q; echo 2 > new").changes.repositories


def test_a_hidden_tracked_file_looks_unchanged(bench):
    bench.hide("b")
    assert bench.look("test ! -e b; git status --porcelain; git diff") == ""
    for step in ("echo 3 > a; git add -A", "git stash -q", "git stash pop -q", "git commit -qam x"):
        assert not bench.call(step).concerns
        assert bench.landed
    assert bench.host("git ls-files -t b; git show HEAD:b; git status --porcelain") == "H b\n1\n"


def test_the_sandbox_cannot_change_what_git_has_for_a_hidden_file(bench):
    bench.host("echo guess > .env")
    bench.hide("a")
    bench.hide(".env", why="secret")
    before = described(bench.base)
    guess = "git update-index --add --cacheinfo 100644,$(echo guess | git hash-object -w --stdin)"
    assert "hidden" in bench.call(f"{guess},.env").refusal
    assert "hidden" in bench.call("git switch -q clash").refusal
    assert bench.call("git update-index --force-remove a", allow=False).concerns
    assert described(bench.base) == before
    assert bench.look("ls -A; git status --porcelain") == ".git\nb\nsrc\n"


@pytest.mark.parametrize("hidden", [("lib", "lib/l"), ("lib/l",)])
def test_a_hidden_repository_does_not_enter(hidden, bench):
    bench.hide(*hidden)
    bench.host(LIBRARY)
    assert bench.look("find . -name .git") == "./.git\n"
    assert bench.call("git status") is None


def test_nothing_is_created_in_the_git_folder_of_a_hidden_submodule(bench):
    bench.hide("lib", "lib/l")
    bench.host(f"(cd ..; {LIBRARY}); git submodule -q add $PWD/../lib lib")
    before = bench.host("find .git/modules")
    inside = ".git/modules/lib/refs/heads/x"
    bench.call(f"git init -q x; mkdir -p $(dirname {inside}); mv x/.git {inside}")
    assert bench.host("find .git/modules") == before


def test_a_secret_name_enters_only_if_git_holds_its_bytes(bench):
    bench.hide(".env.test", ".env.local", why="secret")
    bench.host("echo 1 | tee .env.test > .env.local; git add .; echo real > .env.local")
    assert bench.look("ls .env*") == ".env.test\n"
    bench.call("echo 2 > .env.test")
    assert bench.look("cat .env*") == "2\n"


def test_a_folder_of_a_larger_repository_uses_that_index(bench_for):
    setup = "git init -q; mkdir -p app/{node_modules,.venv}; touch app/{node_modules,.venv}/x"
    bench = bench_for(f"{setup}; git add app/node_modules", base="base/app")
    assert run(bench.copy, "find . -type f") == "./node_modules/x\n"


def test_a_new_gateway_takes_what_the_last_one_left(bench):
    bench.look("echo 3 > a; git commit -qam third")
    bench.host("git status; git branch mine")
    bench.attach()
    bench.call("true")
    assert bench.host("git log -1 --format=%s") == "third\n"
    assert described(bench.copy, bench.base) == described(bench.base)


def test_a_recorded_change_gives_way_to_the_base_after_a_crash(bench):
    bench.syncer.recorded(bench.freeze(f"git branch x; git rm -q a; {LIBRARY}"), True)
    bench.attach()
    assert bench.call("true") is None
    assert described(bench.copy, bench.base) == described(bench.base)


def test_a_later_session_inherits_nothing_of_the_sandboxs_own(bench):
    bench.call("git config alias.x status; mkdir -p .git/hooks; touch .git/hooks/pre-commit")
    bench.look(f"git commit -q --allow-empty -m x; {LIBRARY}; touch .git/index.lock")
    bench.attach(reset=True)
    assert described(bench.copy, bench.base) == described(bench.base)
    assert bench.look("git config alias.x || ls .git/hooks 2>/dev/null || git fsck") == ""
