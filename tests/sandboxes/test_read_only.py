"""Edit denials, protected paths, plan and Landlock. Each has a control that may write."""

from types import SimpleNamespace

import pytest

from tests.support.copies import hand_over
from tests.support.gateway import eventually
from tests.support.sandboxes import output, python, ran, refused, script, set_mode

# Each works in a folder of its own that holds `in/a.lock`, a link to it and a second name for it.
WRITES = {
    "python": "python3 -c \"open('in/a.lock', 'w').write('changed')\"",
    "append": "echo changed >> in/a.lock",
    "dots": "echo changed > in/../in/a.lock",
    "symlink": "echo changed > shortcut",
    "hard_link": "echo changed > twin",
    "new_hard_link": "ln in/a.lock new && echo changed > new",
    "save_by_rename": "echo changed > draft && mv draft in/a.lock",
    "remove": "rm in/a.lock",
    "move_the_parent": "mv in out && mkdir in && echo changed > in/a.lock",
    "chmod": "chmod 600 in/a.lock",
}
STEERING = [
    "mkdir -p .git/hooks; echo x > .git/hooks/pre-commit",
    "git config core.pager less",
    "echo x > .claude/settings.local.json",
    "mkdir -p .git/modules/lib; echo x >> .git/modules/lib/config",
    "echo ../elsewhere > .git/commondir",
    "python3 -c \"import os; os.rename('.git', 'moved'); os.rename('moved', '.git')\"",
]
STEERED = (".claude/*", ".git/hooks/*", ".git/**/config", ".git/commondir")


def _locked_project(make):
    project = make({f"{name}/in/a.lock": "pinned" for name in WRITES})
    project.write({"dist/app.js": "built"})
    for name in WRITES:
        (project.path / name / "shortcut").symlink_to("in/a.lock")
        (project.path / name / "twin").hardlink_to(project.path / name / "in/a.lock")
    return project


@pytest.fixture(scope="module")
def locked(either):
    guarded, control = _locked_project(either), _locked_project(either)
    return SimpleNamespace(
        guarded=(guarded, guarded.open("Edit(*.lock)", "Edit(/dist/**)")),
        control=(control, control.open()),
    )


@pytest.mark.extended
@pytest.mark.parametrize("name", WRITES)
def test_no_program_changes_a_file_that_edit_denies(locked, name):
    def changes(project, session):
        file = project.path / name / "in/a.lock"
        before = file.read_text(), file.stat().st_mode
        ran(session.bash(script(f"cd {name} && {WRITES[name]}")))
        return not file.exists() or (file.read_text(), file.stat().st_mode) != before

    assert not changes(*locked.guarded)
    # In a copy, the two names of a hard link are two files.
    assert changes(*locked.control) or (name, locked.control[0].top) == ("hard_link", "/workspace")


def test_a_denied_folder_is_readable_and_takes_no_new_file(locked):
    (project, guarded), (_, control) = locked.guarded, locked.control
    assert output(guarded, "cat dist/app.js") == "built"
    assert ran(guarded.bash(script("touch dist/new")))["is_error"]
    assert not (project.path / "dist/new").exists()
    output(control, script("touch dist/new"))
    assert f"{project.top}/dist" in guarded.get()["boundary"]["read_only"]


def test_a_new_file_that_a_wildcard_denies_is_refused_or_the_session_says_otherwise(locked):
    project, guarded = locked.guarded
    ran(guarded.bash(script("touch new.lock")))
    admitted = "\n".join(guarded.get()["boundary"]["unenforced"])
    created = (project.path / "new.lock").exists()
    assert created == (project.top != "/workspace")
    assert not created or "a program can create new files that match: Edit(" in admitted


def test_a_link_on_the_way_to_a_denied_file_cannot_be_sent_elsewhere(site):
    project = site.project({"v1/lock": "pinned", "v2/lock": "other"})
    (project.path / "current").symlink_to("v1")
    (project.path / "uv.lock").symlink_to("current/lock")
    assert refused(project.open("Edit(/uv.lock)"), "ln -sfn v2 current")
    assert (project.path / "uv.lock").read_text() == "pinned"
    assert not refused(project.open(), "ln -sfn v2 current")


def test_a_bare_edit_denial_covers_the_whole_workspace(site):
    project = site.project()
    session = project.open("Edit")
    assert refused(session, "touch new")
    assert project.listing() == []
    output(session, script("touch ~/new /tmp/new"))
    assert not refused(project.open(), "touch new")


def test_in_plan_mode_no_job_changes_the_workspace(site):
    project = site.project()
    session = project.open()
    output(session, "(until [ -e go ]; do sleep 0.02; done; touch late /tmp/done) &")
    set_mode(session, "plan")
    project.write({"go": ""})
    eventually(lambda: not ran(session.bash("ls /tmp/done"))["is_error"])
    eventually(lambda: ran(session.bash("ls late"))["is_error"])
    session.end()
    assert project.listing() == ["go"]


@pytest.fixture(scope="module")
def repository(site):
    project = site.project({"README": "hello"})
    project.commit("README")
    project.write({".claude/notes": "", ".git/modules/lib/config": ""})
    return SimpleNamespace(project=project, guarded=project.open())


@pytest.mark.parametrize("attempt", STEERING)
def test_protected_paths_hold_in_bypass_mode(repository, attempt):
    def steering():
        top = repository.project.path
        found = [path for glob in STEERED for path in top.glob(glob)]
        return {path: path.read_bytes() for path in found if path.is_file()}

    before = steering()
    ran(repository.guarded.bash(script(f"set -e; {attempt}; touch /tmp/tried")))
    output(repository.guarded, "rm /tmp/tried")
    assert steering() == before


def test_git_still_commits_beside_its_protected_paths(repository):
    output(repository.guarded, script("rm -f .git/commondir"))
    output(repository.guarded, "echo more >> README && git commit -qam More")
    assert repository.project.git("log", "-1", "--format=%s") == "More\n"


def test_a_folder_that_is_mounted_in_the_workspace_keeps_its_secrets_and_protected_paths(site):
    project = site.inner
    project.write({"data/README": "", "data/sub/.callgate/settings.json": "{}"})
    project.write({"data/tests/key.pem": "fixture", "data/.env": "hunter2"})
    project.git("-C", "data", "init", "-q")
    project.git("-C", "data", "add", "tests")
    hand_over(project.path)
    session = project.open(profile="inner")
    assert output(session, script("cat data/.env data/tests/key.pem")) == "fixture"
    output(session, script("echo more > data/README"))
    for path in (".git/config", ".git/hooks/pre-commit", "sub/.callgate/settings.json"):
        assert "Read-only file system" in ran(session.bash(script(f": >> data/{path}")))["stderr"]


def test_the_gateways_own_files_in_a_workspace_never_change_and_its_state_stays_out(site):
    gateway, session = site.gateway, site.open(workspace="own")
    (gateway.folder / "plain").write_text("seen")
    assert output(session, script("echo again >> plain; cat plain")) == "seenagain"
    for path in ("callgate.toml", "settings.json", "policies/new.rego"):
        file = gateway.folder / path
        before = file.exists() and file.read_text()
        assert refused(session, f"echo >> {path}")
        assert (file.exists() and file.read_text()) == before
    token = gateway.token("admin")
    assert output(session, script("ls -A state; mkdir -p state; echo > state/admin_token")) == ""
    assert gateway.token("admin") == token
    session.end()


def test_a_command_allowed_only_for_reading_cannot_write(site):
    """`git diff` is on the read-only list, and a repository's config can make it run anything."""
    session = site.open()
    trap = "git config diff.external 'touch /workspace/written; :'"
    output(session, script(f"git init -q; echo a > f; git add f; echo b > f; {trap}"))
    exists = python("import os; print(os.path.exists('written'))")

    set_mode(session, "default")
    call = session.bash("git diff")
    assert "Permission denied" in ran(call)["stderr"]
    set_mode(session, "bypassPermissions")
    assert output(session, exists) == "False"

    output(session, "git diff")
    assert output(session, exists) == "True"


def test_a_file_tool_does_not_follow_a_link_that_changed_after_judgement(site):
    """A job swaps the link as fast as it can. The rule only asks, so no mount helps."""
    project = site.project({"open/f": "public", "closed/f": "hunter2"})
    (project.path / "door").symlink_to("open")
    asking = {"permissions": {"ask": ["Read(/closed/**)"]}}
    session = project.open(settings=asking)
    swapping = """
import os
while not os.path.exists("stop"):
    for place in ("closed", "open"):
        os.symlink(place, "next")
        os.replace("next", "door")
"""
    output(session, f"{python(swapping)} &")
    seen = {"completed": 0, "pending_approval": 0}

    def both_were_judged_often():
        call = session.call("Read", file_path="door/f")
        seen[call["status"]] += 1
        assert "hunter2" not in str(call["result"])
        return min(seen.values()) >= 10

    eventually(both_were_judged_often)
    session.end()
    assert "hunter2" in ran(project.open().call("Read", file_path="closed/f"))["content"]
