"""Edit denials, protected paths, plan and Landlock. Each has a control that may write."""

from types import SimpleNamespace

import pytest

from tests.support.gateway import eventually
from tests.support.sandboxes import output, python, ran, script, set_mode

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
    "echo x > .git/hooks/pre-commit",
    "git config core.pager less",
    "echo x > .claude/settings.local.json",
    "echo x >> .git/modules/lib/config",
    "python3 -c \"import os; os.rename('.git', 'moved'); os.rename('moved', '.git')\"",
]
REPOSITORY = "git init -q && mkdir -p .claude .git/modules/lib && touch .git/modules/lib/config"


def _locked_project(site):
    project = site.project({f"{name}/in/a.lock": "pinned" for name in WRITES})
    project.write({"dist/app.js": "built"})
    for name in WRITES:
        (project.path / name / "shortcut").symlink_to("in/a.lock")
        (project.path / name / "twin").hardlink_to(project.path / name / "in/a.lock")
    return project


@pytest.fixture(scope="module")
def locked(site):
    guarded, control = _locked_project(site), _locked_project(site)
    return SimpleNamespace(
        guarded=(guarded, guarded.open("Edit(*.lock)", "Edit(/dist/**)")),
        control=(control, control.open()),
    )


@pytest.mark.parametrize("name", WRITES)
def test_no_program_changes_a_file_that_edit_denies(locked, name):
    def changes(project, session):
        file = project.path / name / "in/a.lock"
        before = file.read_text(), file.stat().st_mode
        ran(session.bash(script(f"cd {name} && {WRITES[name]}")))
        return not file.exists() or (file.read_text(), file.stat().st_mode) != before

    assert not changes(*locked.guarded)
    assert changes(*locked.control)


def test_a_denied_folder_is_readable_and_takes_no_new_file(locked):
    (_, guarded), (_, control) = locked.guarded, locked.control
    assert output(guarded, "cat dist/app.js") == "built"
    assert "Read-only file system" in ran(guarded.bash(script("touch dist/new")))["stderr"]
    output(control, script("touch dist/new"))
    boundary = guarded.get()["boundary"]
    assert "/workspace/dist" in boundary["read_only"]
    assert "A program can create new files that match: Edit(*.lock)." in boundary["unenforced"]


def test_a_bare_edit_denial_covers_the_whole_workspace(site, locked):
    project, control = locked.control
    session = project.open("Edit")
    assert "Read-only file system" in ran(session.bash(script("touch new")))["stderr"]
    output(session, script("touch ~/new /tmp/new"))
    output(control, script("touch new"))


def test_plan_leaves_no_job_that_could_write(site):
    project = site.project()
    session = project.open()
    output(session, "while :; do echo . >> beat; sleep 0.02; done &")
    eventually((project.path / "beat").exists)
    (writer,) = site.containers(session)
    set_mode(session, "plan")
    eventually(lambda: writer not in site.containers(session))
    ran(session.bash("ls"))
    (reader,) = site.containers(session)
    for container, writable in ((writer, True), (reader, False)):
        mounts = {mount["Destination"]: mount["RW"] for mount in container.attrs["Mounts"]}
        assert mounts["/workspace"] is writable


@pytest.fixture(scope="module")
def repository(site):
    """Only a bound workspace has protected paths, so a kept one is the control."""
    project = site.project({"README": "hello"})
    project.commit("README")
    project.write({".claude/notes": "", ".git/modules/lib/config": ""})
    control = site.open()
    output(control, script(REPOSITORY))
    return SimpleNamespace(project=project, guarded=project.open(), control=control)


@pytest.mark.parametrize("attempt", STEERING)
def test_protected_paths_hold_in_bypass_mode(repository, attempt):
    refusal = ran(repository.guarded.bash(script(attempt)))["stderr"]
    assert "Read-only file system" in refusal or "Device or resource busy" in refusal
    output(repository.control, script(attempt))


def test_git_still_commits_beside_its_protected_paths(repository):
    output(repository.guarded, "echo more >> README && git commit -qam More")
    assert repository.project.git("log", "-1", "--format=%s") == "More\n"


def test_a_planted_commondir_is_removed(repository):
    planting = script("echo ../elsewhere > .git/commondir")
    output(repository.guarded, planting)
    eventually(lambda: not (repository.project.path / ".git/commondir").exists())
    output(repository.control, planting)
    output(repository.control, script("rm .git/commondir"))


def test_the_gateways_own_files_in_a_workspace_are_read_only_and_its_state_is_masked(site):
    gateway, session = site.gateway, site.open(workspace="own")
    (gateway.folder / "plain").write_text("seen")
    assert output(session, script("echo again >> plain; cat plain")) == "seenagain"
    for path in ("callgate.toml", "settings.json", "policies/new.rego"):
        assert "Read-only file system" in ran(session.bash(script(f": >> {path}")))["stderr"]
    assert (gateway.state_dir / "admin_token").exists()
    assert output(session, script("ls -A state")) == ""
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
