"""Staged sessions in real containers, on real repositories."""

import re

import pytest

from tests.support.changes import SETTINGS, changed, diff, files_in, undone
from tests.support.gateway import eventually
from tests.support.repositories import HISTORY, described, run
from tests.support.staging import applied, discarded, is_waiting, refused, staged_paths, work_of

pytestmark = [pytest.mark.docker, pytest.mark.extended]
USERS_OWN = "cat .git/HEAD .git/config; cksum .git/index; git for-each-ref | grep -v callgate/"


@pytest.fixture
def repository(base):
    run(base, HISTORY + "seq 20 > list; git add list; git commit -qm list")
    return base


def sh(session, command):
    call = session.bash(f"set -e; {command}")
    assert call["status"] == "completed" and not call["result"]["is_error"], call["result"]
    return call["result"]["stdout"].strip()


def tip(folder, session):
    return run(folder, f"git rev-parse -q --verify callgate/{session.id}", check=False).strip()


def commit(session, name):
    return sh(
        session, f"echo 1 > {name}; git add {name}; git commit -qm {name}; git rev-parse HEAD"
    )


def require_sound(folder):
    assert run(folder, "git fsck --full --strict --no-dangling 2>&1") == ""


def test_three_sessions_merge_and_a_real_conflict_is_refused(stage, repository):
    sessions, commits = [stage() for _ in range(4)], []
    for session, line in zip(sessions, (2, 10, 18, 10), strict=True):
        script = f"sed -i '{line}s/.*/{session.id}/' list; git commit -qam {line}"
        commits.append(sh(session, f"{script}; git rev-parse HEAD"))
    before = run(repository, USERS_OWN)
    assert run(repository, "git --no-optional-locks status --porcelain") == ""

    assert [applied(each)["merged"] for each in sessions[:3]] == [[], ["list"], ["list"]]
    lines = (repository / "list").read_text().splitlines()
    assert [lines[at] for at in (1, 9, 17, 19)] == [*(each.id for each in sessions[:3]), "20"]
    assert [tip(repository, each) for each in sessions] == [*commits[:3], ""]
    assert run(repository, USERS_OWN) == before
    require_sound(repository)

    merged = described(repository)
    assert refused(sessions[3])["paths"] == ["list"]
    assert described(repository) == merged
    assert not run(repository, f"git cat-file -t {commits[3]}", check=False)


def test_applying_again_moves_the_branch_unless_the_user_has_taken_it(gateway, stage, repository):
    session = stage()
    branch = f"callgate/{session.id}"
    first = commit(session, "one")
    assert work_of(session)["refs"] == [{"name": f"refs/heads/{branch}", "old": None, "new": first}]
    applied(session)
    sh(session, "git switch -qc other side")
    second = commit(session, "two")
    done = applied(session, ".git")
    assert tip(repository, session) == second and not (repository / "two").exists()
    undone(gateway.approver, done)
    assert tip(repository, session) == first

    third = commit(session, "three")
    run(repository, f"git worktree add -q ../taken {branch}")
    assert "is checked out" in refused(session)["detail"]
    run(repository, "cd ../taken; git commit -qm mine --allow-empty; git switch -q --detach")
    assert "moved by someone else" in refused(session)["detail"]
    run(repository, f"git worktree remove ../taken; git branch -m {branch} mine")
    applied(session)
    assert tip(repository, session) == third
    require_sound(repository)


def test_files_are_applied_without_commits_and_discarded_commits_stay_out(stage, repository):
    session = stage()
    start = sh(session, "git rev-parse HEAD")
    dropped = sh(session, "git commit -qm dropped --allow-empty; git rev-parse HEAD")
    discarded(session)
    commit(session, "one")
    done = applied(session, "one")
    assert done["waiting"] and not tip(repository, session)
    assert done["revision"] == work_of(session)["revision"]
    assert work_of(session)["repositories"] == [".git"]
    discarded(session, ".git")
    assert sh(session, "git rev-parse HEAD; git status --porcelain") == f"{start}\n?? one"
    # Its tree came with the commit that was just discarded.
    again = sh(session, "git add one; git commit -qm again; git rev-parse HEAD")
    session.end()
    applied(session)
    assert tip(repository, session) == again and not is_waiting(session)
    assert not run(repository, f"git cat-file -t {dropped}", check=False)
    require_sound(repository)


def test_what_does_not_come_is_named_and_its_commits_are_kept(stage, repository):
    session = stage()
    before = run(repository, USERS_OWN)
    sh(session, "git switch -qc feature")
    feature = commit(session, "one")
    sh(session, "git switch -q main; git branch -qD side; git remote add up https://example.com/r")
    main = commit(session, "two")
    sh(session, "git tag v1")
    left_out = applied(session)["left_out"]
    assert left_out == [
        f"refs/heads/feature is not set to {feature}.",
        "refs/heads/side is not deleted.",
        f"refs/tags/v1 is not set to {main}.",
        "The config is not changed: remote.up.url, remote.up.fetch.",
    ]
    assert (tip(repository, session), run(repository, USERS_OWN)) == (main, before)
    run(repository, f"git branch feature {feature}")
    require_sound(repository)


def test_a_new_repository_comes_whole_and_a_nested_one_gets_the_branch(stage, repository):
    run(repository, "git init -q old; cd old; git commit -qm first --allow-empty")
    run(repository, "git init -q gone; cd gone; git commit -qm first --allow-empty")
    session = stage()
    sh(session, "rm -rf gone; git init -q new; cd new")
    made = commit(session, "one")
    sh(session, "cd ../old")
    nested = commit(session, "two")
    assert applied(session)["left_out"] == ["gone: The repository itself is not removed."]
    assert run(repository / "new", "git rev-parse HEAD; git status --porcelain") == f"{made}\n"
    assert tip(repository / "old", session) == nested and not tip(repository, session)
    for name in ("new", "old", "gone"):
        require_sound(repository / name)


def test_a_submodule_and_a_worktree_inside_the_workspace_work(stage, repository, tmp_path):
    run(tmp_path, "git init -q; git commit -qm first --allow-empty")
    run(repository, f"git submodule -q add {tmp_path} sub; git commit -qm sub")
    run(repository, "git worktree add -q tree side")
    before, session = described(repository), stage()
    sh(session, "cd sub")
    inner = commit(session, "one")
    sh(session, "cd ../tree")
    beside = commit(session, "two")
    assert described(repository) == before
    applied(session)
    assert (tip(repository / "sub", session), tip(repository, session)) == (inner, beside)
    require_sound(repository)
    require_sound(repository / "sub")


@pytest.mark.parametrize("layout", ["worktree", "alternates", "submodule"])
def test_git_folders_outside_the_workspace_are_written_only_by_an_apply(serve, tmp_path, layout):
    main, workspace = tmp_path / "main", tmp_path / "outer/workspace"
    main.mkdir()
    workspace.parent.mkdir()
    run(main, HISTORY)
    script = {
        "worktree": "git -C ../main worktree add -q ../outer/workspace side",
        "alternates": "git clone -q --shared ../main workspace; "
        "echo ../../../../main/.git/objects > workspace/.git/objects/info/alternates",
        "submodule": "git init -q; git submodule -q add ../main workspace",
    }
    run(workspace.parent, script[layout])
    everything = "find main outer/workspace outer/.git -type f -exec cksum {} + | sort"
    with serve(workspace.parent, settings=SETTINGS) as gateway:
        before, session = run(tmp_path, everything, check=False), gateway.session(staged=True)
        assert sh(session, "git status --porcelain; git log --format=%s | tail -1") == "first"
        made = commit(session, "one")
        assert run(tmp_path, everything, check=False) == before
        applied(session)
    assert tip(workspace, session) == made
    require_sound(workspace)


def test_hidden_files_stay_hidden_and_cannot_be_replaced(stage, repository):
    run(repository, "echo secret > .env; ln .env linked; echo secret > real")
    (repository / ".env.local").symlink_to(repository / "real")
    session = stage()
    assert "secret" not in session.bash("grep -r secret . ; ls -a")["result"]["stdout"]
    assert changed(session.bash('python3 -c \'open("linked", "w")\''))[0] == "discarded"
    sh(session, f"ln -s {repository}/a absolute")
    assert staged_paths(session) == {"absolute": "added"}
    assert (repository / "linked").read_text() == "secret\n"


def test_a_writable_mount_is_read_only_for_a_staged_session_which_gets_trials(serve, tmp_path):
    mounted = tmp_path / "mounted"
    mounted.mkdir()
    mounted.chmod(0o777)
    mount = f'{{source = "{mounted}", target = "/workspace/m", read_only = false}}'
    with serve(tmp_path / "gateway", config=f"[sandbox]\nmounts = [{mount}]") as gateway:
        session, control = gateway.session(staged=True), gateway.session(mode="acceptEdits")
        assert session.call("Write", file_path="m/a", content="1")["result"]["is_error"]
        assert session.bash("echo 1 > m/b")["result"]["is_error"]
        control.call("Write", file_path="m/c", content="1")
        assert files_in(mounted) == {"c": "1"}
        told = gateway.agent.get(f"{session.path}/context").json()["text"]
        assert re.search("Read-only: .*/workspace/m", told) and "Also mounted" not in told
        assert sh(session, "python3 -c 'print(1)'") == "1"
        asking = control.bash("python3 -c 'print(1)'", wait=0)
        eventually(lambda: gateway.get(asking)["status"] == "pending_approval")


def test_an_additional_directory_is_staged(serve, tmp_path):
    extra = tmp_path / "extra"
    extra.mkdir()
    settings = {"permissions": {"allow": ["Bash"], "additionalDirectories": [str(extra)]}}
    with serve(tmp_path / "gateway", settings=settings) as gateway:
        session = gateway.session(staged=True, mode="bypassPermissions")
        sh(session, f"echo 1 > {extra}/a")
        session.end()
        assert not (extra / "a").exists()
        gateway.change_settings({})
        assert refused(session)["paths"] == [str(extra)]
        gateway.change_settings(settings)
        applied(session)
        assert (extra / "a").read_text() == "1\n"


def test_a_protected_file_that_git_checks_out_asks_and_can_then_be_applied(
    gateway, stage, repository
):
    run(repository, "git switch -qc hooks; mkdir .claude; echo 1 > .claude/hook; git add .")
    run(repository, "git commit -qm hook; git switch -q main")
    session = stage()
    call = session.bash("git switch -q hooks", wait=0)
    eventually(lambda: gateway.get(call)["status"] == "pending_approval")
    assert changed(gateway.approve(gateway.get(call))) == ("staged", {".claude/hook": "added"})
    assert not (repository / ".claude").exists()
    applied(session)
    assert (repository / ".claude/hook").exists()


def test_a_stash_can_be_recovered_by_its_id(stage, repository):
    session = stage()
    stash = sh(session, "echo stashed > a; git stash -q; git rev-parse stash")
    assert applied(session)["left_out"] == [f"refs/stash is not set to {stash}."]
    assert run(repository, f"git stash list; git stash apply -q {stash}; cat a") == "stashed\n"


@pytest.mark.parametrize("verdict", ["ask", "deny"])
def test_conflicts_do_not_tell_an_agent_what_a_hidden_file_holds(gateway, stage, base, verdict):
    def in_conflict(client):
        return diff(client, session).json()["conflicts"] == ["values"]

    run(base, "seq 9 > values")
    session = stage()
    sh(session, "true")
    run(base, "sed -i s/5/pin=42/ values; ln -s values private")
    gateway.change_settings({"permissions": {"allow": ["Bash"], verdict: ["Read(private)"]}})
    try:
        for guess in ("s/5/pin=41/", "s/5/pin=42/", "s/1/one/"):
            sh(session, f"seq 9 | sed {guess} > values")
            assert in_conflict(gateway.agent), guess
        # An approver may read a file under an ask rule, so for one it merges.
        assert in_conflict(gateway.approver) == (verdict == "deny")
    finally:
        gateway.change_settings(SETTINGS)


def test_a_file_in_what_has_become_a_scratch_folder_may_be_hidden_too(gateway, stage, base):
    session = stage()
    sh(session, "mkdir v w; echo guess | tee v/a w/a")
    run(base, "mkdir v w; touch v/pyvenv.cfg; echo guess | tee v/a w/a")
    assert diff(gateway.agent, session).json()["conflicts"] == ["v/a"]


def test_the_users_git_does_not_notice_the_clone_of_a_hidden_file(gateway, stage, repository):
    gateway.change_settings({"permissions": {"allow": ["Bash"], "deny": ["Read(list)"]}})
    try:
        before = (repository / "list").stat()
        sh(stage(), "test ! -e list")
    finally:
        gateway.change_settings(SETTINGS)
    # Git's index holds this time, and `git diff-index` and `git am` take another for an edit.
    assert (repository / "list").stat().st_ctime_ns == before.st_ctime_ns


def test_nothing_done_on_a_stage_reaches_a_file_that_it_shares(gateway, stage, repository):
    everything = "find . -printf '%p %m %U %T@ %s %i\\n' | sort"
    run(repository, "mkdir node_modules; echo 1 > node_modules/m; git gc -q")
    before, session = run(repository, everything), stage()
    sh(session, "git add -f node_modules; git commit -qm tracked")
    assert (repository / "node_modules/m").stat().st_nlink == 2
    undone(gateway.agent, session.bash("chmod 755 node_modules/m; echo 2 >> node_modules/m"))
    sh(session, "git gc -q --prune=now")
    discarded(session)
    assert run(repository, everything) == before
