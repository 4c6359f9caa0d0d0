"""What reaches the user's repositories, whatever the sandbox does to its own."""

import pytest

from gateway.core.changes import ChangedMeanwhile
from tests.support.repositories import HISTORY, described

pytestmark = pytest.mark.slow
LIBRARY = "git init -q lib; (cd lib; echo 1 > l; git add l; git commit -qm lib)"
BLOB = "$(git rev-parse :a)"


def _tree(*entries):
    """Points a branch at a tree with these entries, which git itself would refuse to write."""
    body = " + ".join(f"b'{each}\\\\0' + bytes.fromhex('{BLOB}')" for each in entries)
    return (
        f't=$(python3 -c "import sys; sys.stdout.buffer.write({body})" '
        "| git hash-object -wt tree --stdin --literally); git branch x $(git commit-tree -m x $t)"
    )


def _index(name):
    return (
        "python3 -c \"import hashlib; d = open('.git/index', 'rb').read()[:-20]"
        f".replace(b'src/c', b'{name}'); "
        "open('.git/index', 'wb').write(d + hashlib.sha1(d).digest())\""
    )


_NEW_OBJECT = (
    "echo 3 > n; git add n; git commit -qm n; rm n;"
    "o=.git/objects/$(git rev-parse :n | sed 's,..,&/,'); rm -f $o"
)


@pytest.mark.extended
@pytest.mark.parametrize(
    "damage",
    [
        "rm -rf .git/objects",
        "rm -rf .git/objects/*",
        "rm -rf .git",
        "rm -rf .git; git init -q; git add .; git commit -qm anew",
        "rm -rf .git; ln -s /tmp .git",
        "rm -rf .git/refs/heads/*",
        "rm -rf .git/logs",
        "echo junk > .git/index",
        "echo junk > .git/HEAD",
        "echo '[' > .git/config",
        "echo 1234567890123456789012345678901234567890 > .git/refs/heads/side",
        f"echo {BLOB} > .git/refs/heads/side",
        f"echo {BLOB} ../../outside > .git/packed-refs",
        "echo junk >> .git/logs/HEAD",
        _NEW_OBJECT,
        _NEW_OBJECT + f"; cp .git/objects/$(echo {BLOB} | sed 's,..,&/,') $o",
        _tree("100644 .git"),
        _tree("100644 .."),
        _tree("100644 GIT~1"),
        _tree("120000 a", "100644 a"),
        _tree("120000 .gitmodules"),
        _tree("40000 a"),
        _index("s/../"),
        _index("../cc"),
    ],
)
def test_damage_removes_no_history_and_the_copy_heals(damage, bench):
    bench.host("echo work > src/new")
    before = described(bench.base)

    snapshot = bench.call(f"rm -rf src; {damage}")

    assert not snapshot.changes.repositories
    assert not (bench.base / "src").exists()
    bench.undo(snapshot.changes)
    assert described(bench.base) == before
    assert described(bench.copy, bench.base) == before


def test_a_flood_of_lines_is_refused(bench):
    assert "too large" in bench.call("yes '' | head -n 2000001 >> .git/logs/HEAD").refusal


def test_a_denied_commit_leaves_no_trace(bench):
    before, objects = described(bench.base), bench.host("find .git/objects")
    script = f"echo 3 > a; git commit -qam x; git worktree add -q w; git merge clash || {LIBRARY}"
    bench.call(script, allow=False)
    assert bench.host("find .git/objects") == objects
    assert described(bench.copy, bench.base) == described(bench.base) == before


def test_a_held_commit_lands_after_its_copy_is_gone(bench):
    held = bench.call("echo 3 > a; git commit -qam third", allow=False)
    bench.attach(reset=True)
    bench.writer.apply(held.changes, bench.bases)
    assert bench.look("git fsck; git log -1 --format=%s; git status --porcelain") == "third\n"


def test_after_a_gc_only_what_the_base_lacks_is_added(bench):
    count = "git cat-file --batch-all-objects --batch-check | wc -l"
    before = int(bench.host(count))
    assert bench.call("git reflog expire --expire=now --all; git gc -q --prune=now") is None
    bench.call("echo 3 > a; git commit -qam third; git gc -q")
    assert int(bench.host(count)) == before + 3


@pytest.mark.parametrize("options", ["--filter=blob:none", "--filter=tree:0", "--sparse"])
def test_a_partial_clone_lands(options, bench):
    bench.host("git config uploadpack.allowFilter true")
    snapshot = bench.call(f"git clone -q {options} file://{bench.base} lib")
    assert not snapshot.concerns
    assert bench.host("cd lib; git fsck; git status --porcelain; git show HEAD~:a") == "1\n"


def test_a_clone_keeps_its_deltas(bench, tmp_path):
    commits = "for n in $(seq 40); do seq $n 3000 > f; git add f; git commit -qm $n; done"
    bench.host(f"git init -q ../up; cd ../up; {commits}; git gc -q")
    bench.call(f"git clone -q file://{tmp_path}/up lib")
    verified = bench.host("cd lib; git fsck; git verify-pack -s .git/objects/pack/*.idx")
    assert "chain length" in verified


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("git commit -q --allow-empty -m ours", "git commit -q --allow-empty -m theirs"),
        ("git commit -q --allow-empty -m ours", "git switch -qc other"),
        ("git rm -q --cached a", "git rm -q --cached b"),
        ("git branch x/y", "git branch x"),
        (
            "git branch kept side",
            "git branch -D side; git reflog expire --expire=now --all; git gc -q --prune=now",
        ),
    ],
)
def test_the_users_git_wins_a_race(ours, theirs, bench, tmp_path):
    bench.host(f"cp -a . ../native; cd ../native; {theirs}")
    take = bench.freeze(f"echo 1 > new; {ours}")
    if "cached" in ours:
        bench.syncer.settle(bench.rules, take, landed=False)
        assert "meanwhile" in bench.call(ours, meanwhile=theirs).refusal
    else:
        bench.host(theirs)
        with pytest.raises(ChangedMeanwhile):
            bench.writer.apply(take.snapshot.changes, bench.bases)
        bench.syncer.settle(bench.rules, take, landed=False)
    bench.update()
    assert (
        described(bench.copy, bench.base) == described(bench.base) == described(tmp_path / "native")
    )


def test_a_refresh_or_another_branch_is_no_conflict(bench):
    bench.call(
        "echo 3 > a; git commit -qam x", meanwhile="touch b; git status; git branch y; git gc -q"
    )
    assert bench.landed
    assert described(bench.copy, bench.base) == described(bench.base)


@pytest.mark.parametrize("where", [".", "lib"])
def test_what_runs_programs_works_only_in_the_sandbox(where, bench):
    plant = (
        f"{LIBRARY}; cd {where}; git config alias.hi '!echo hi'; git config core.fsmonitor evil;"
        "git config remote.x.url 'ext::evil'; git config remote.y.url ssh://-oProxyCommand=evil/a;"
        "git config remote.x.uploadpack evil; git config submodule.s.update '!evil';"
        "git config branch.main.remote ../evil; git config remote.x.fetch +refs/evil:refs/heads/a;"
        "mkdir -p .git/hooks; echo evil > .git/hooks/post-commit; echo evil > .git/config.worktree;"
        "echo /evil > .git/objects/info/alternates; echo '* filter=evil' > .git/info/attributes;"
        "mkdir sub; echo 'gitdir: ../evil' > sub/.git"
    )
    assert any("hooks" in note for note in bench.call(plant).notes)
    assert bench.host("grep -rl evil . || true") == ""
    bench.host(f"git -C {where} config pull.ff only")
    assert bench.look(f"cd {where}; git hi; git config pull.ff") == "hi\nonly\n"
    assert bench.call(f"git -C {where} config alias.hi '!echo again'") is None


@pytest.mark.parametrize(
    "script",
    [
        "git remote set-url origin https://other.example/a",
        "git remote set-url --push origin https://other.example/a",
        "git remote remove origin",
        "git remote rename origin old",
        "git remote add x https://other.example/a; git config remote.pushDefault x",
        "git remote add x https://other.example/a; git config branch.main.pushRemote x",
        "git remote add x https://other.example/a; git config remote.x.promisor true",
        "git symbolic-ref refs/remotes/origin/main refs/heads/main",
        "git init -q --bare src/hooks; git -C src/hooks config core.pager evil",
        f"git update-index --add --cacheinfo 100644,{BLOB},n; git update-index --skip-worktree n",
        "GIT_SEQUENCE_EDITOR='sed -i -e 1ibreak -e \"1ix evil\"' git rebase -qi HEAD~",
        "git rebase -q clash || echo ../evil > .git/rebase-merge/strategy",
        "git replace HEAD side",
        "git rev-parse HEAD > .git/shallow",
        "git update-index --assume-unchanged a",
        "git init -q --bare plain; git -C plain config core.pager evil",
        "git init -q --bare plain; mkdir -p plain/hooks; touch plain/hooks/pre-receive",
        "mkdir plain; cp .git/HEAD plain; echo ../src > plain/commondir",
    ],
)
def test_it_asks(script, bench_for):
    bench = bench_for(HISTORY + "git remote add origin https://example.com/a")
    assert len(bench.call(script, allow=False).concerns) == 1


def test_only_what_redirects_the_users_push_asks(bench_for):
    bench = bench_for(
        HISTORY
        + "git remote add origin https://example.com/a; git config branch.main.remote origin;"
        "git config remote.origin.pushurl nowhere"
    )
    assert not bench.call(
        "git remote add x https://other.example/a; git config branch.side.remote x;"
        "git update-ref refs/remotes/x/main HEAD; git remote set-head x main"
    ).concerns
    for change in ("--unset remote.origin.pushurl", "branch.main.remote x"):
        assert bench.call(f"git config {change}", allow=False).concerns


@pytest.mark.parametrize(
    ("key", "mine", "other"),
    [
        ("branch.main.remote", "fork", "x"),
        ("submodule.lib.url", "https://example.com/lib", "https://other.example/lib"),
    ],
)
def test_a_redirect_made_in_two_calls_asks_too(key, mine, other, bench_for):
    bench = bench_for(HISTORY + f"git config {key} {mine}")
    assert not bench.call(f"git config --unset {key}").concerns
    assert bench.call(f"git config {key} {other}", allow=False).concerns
    assert not bench.call(f"git config {key} {mine}").concerns


def test_a_harmless_bare_repository_does_not_ask(bench):
    assert not bench.call("git clone -q --bare . plain").concerns


def test_the_users_password_and_comments_are_kept(bench_for):
    url = "https://ada:SECRET@example.com"
    bench = bench_for(HISTORY + f"git remote add a {url}/a; echo '# mine' >> .git/config")
    renamed = bench.call("git remote rename a b")
    bench.call("git remote set-url b https://example.com/b")
    assert bench.host("git remote get-url b") == f"{url}/b\n"
    moved = bench.call("git remote set-url b https://other.example/b")
    assert bench.host("git remote get-url b") == "https://other.example/b\n"
    bench.undo(moved.changes)
    assert bench.host("git remote get-url b; grep '#' .git/config") == f"{url}/b\n# mine\n"
    assert "SECRET" not in repr((renamed, moved))


def test_a_worktree_outside_the_workspace_stays_but_its_commits_land(bench, tmp_path):
    bench.call(f"git worktree add -q {tmp_path}/out side")
    bench.call(f"cd {tmp_path}/out; echo 3 > a; git add a")
    bench.call(f"cd {tmp_path}/out; git commit -qm out")
    assert bench.host("git log -1 --format=%s side; git worktree list | wc -l") == "out\n1\n"


@pytest.mark.parametrize("outer", [HISTORY, ""], ids=["in a repository", "in a plain folder"])
def test_a_deleted_repository_comes_back_whole(outer, bench_for):
    bench = bench_for(f"{outer} {LIBRARY}; git -C lib config alias.mine status")
    before = described(bench.base)
    snapshot = bench.call("rm -rf lib")
    assert not (bench.base / "lib").exists()
    assert not (bench.copy / "lib").exists()
    bench.undo(snapshot.changes)
    assert described(bench.base) == before
    assert bench.look("git -C lib config alias.mine") == "status\n"


def test_it_tells_a_checkout_from_an_edit(bench):
    bench.host(
        "git switch -q side; mkdir .claude; echo 1 | tee .claude/a > .claude/b; git add .;"
        "git commit -qm settings; git switch -q main"
    )
    snapshot = bench.call("git switch -q side; echo 2 > .claude/b")
    assert snapshot.checked_out == {f"{bench.top}/.claude", f"{bench.top}/.claude/a"}
    bench.call("git restore .claude")
    assert len(bench.call("git switch -q main").checked_out) == 3


@pytest.mark.parametrize(("saving", "lands"), [("true", True), ("echo user >> $m", False)])
def test_a_seeded_file_that_git_comes_to_track_conflicts_only_with_a_save(bench_for, saving, lands):
    bench = bench_for(f"{HISTORY}mkdir node_modules; echo 1 > node_modules/m")
    bench.syncer.entering.seeder.seed(bench.rules, [f"{bench.top}/node_modules"], (), 1 << 20)
    bench.host(f"m=node_modules/m; sleep 0.02; {saving}")

    snapshot = bench.call("echo 2 >> node_modules/m; git add -f node_modules; git commit -qm m")

    assert bench.landed == lands, snapshot.refusal
    assert bench.host("cat node_modules/m") == ("1\n2\n" if lands else "1\nuser\n")
    assert bench.host("git ls-files node_modules") == ("node_modules/m\n" if lands else "")
    assert bench.look("cat node_modules/m") == bench.host("cat node_modules/m")
