"""Secret files in a real repository, with no rule written about them."""

import itertools
import os
import subprocess

import pytest

from gateway.cli.presets import Preset, preset_settings
from gateway.core.values import new_id
from tests.support.archives import contents
from tests.support.gateway import running_gateway
from tests.support.policy import save
from tests.support.sandboxes import open_session, output, ran, refused, script

SECRETS = (".env", ".npmrc", ".aws/credentials", "prod.env", "app/tls.key")
_numbers = itertools.count()


def git(folder, *arguments):
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    identity = ("-c", "user.name=a", "-c", "user.email=a@a.test")
    subprocess.run(["git", *identity, *arguments], cwd=folder, env=env, check=True)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    top = tmp_path_factory.mktemp("secrets")
    config = ""
    for number in range(24):
        (top / f"repo{number}/work").mkdir(parents=True)
        config += f'[workspaces.w{number}]\npath = "repo{number}/work"\n'
    with running_gateway(top, config=config, bind=False) as gateway:
        yield gateway


@pytest.fixture
def project(gateway):
    """A repository with untracked secrets, an example and a committed fixture."""
    number = next(_numbers)
    folder = gateway.folder / f"repo{number}/work"
    save(folder / "tests/key.pem", "fixture\n")
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "first")
    save(folder / ".env.example", "example\n")
    for name in SECRETS:
        save(folder / name, "hunter2\n")
    sessions = []

    def opened(*deny, **body):
        sessions.append(open_session(gateway, *deny, workspace=f"w{number}", **body))
        return sessions[-1]

    yield folder, opened
    for session in sessions:
        session.end()


def everything_seen(session):
    return ran(session.bash(script("grep -r '' --exclude-dir=.git .")))["content"]


def test_no_tool_and_no_program_reads_them(project):
    folder, opened = project
    session = opened()
    for name in SECRETS:
        assert session.call("Read", file_path=name)["status"] == "denied"
    assert session.call("Write", file_path=".env", content="")["status"] == "denied"
    seen = (
        everything_seen(session)
        + ran(session.call("Grep", pattern=".", output_mode="content"))["content"]
    )
    assert "hunter2" not in seen and seen.count("fixture") == seen.count(":example") == 2
    download = session.client.get(f"{session.path}/files")
    assert b"hunter2" not in download.content and "tests/key.pem" in contents(download.content)
    assert (folder / ".env").read_text() == "hunter2\n"


@pytest.mark.parametrize("preset", Preset)
def test_every_preset_hides_them(project, preset):
    session = project[1](settings=preset_settings(preset, []), mode=None)
    assert session.bash("cat .npmrc .aws/credentials prod.env")["status"] == "denied"
    assert "hunter2" not in ran(session.bash("grep -r hunter ."))["content"]
    assert output(session, "cat tests/*.pem") == "fixture"


def test_a_tracked_fixture_is_an_ordinary_file(project):
    session = project[1]()
    ran(session.call("Edit", file_path="tests/key.pem", old_string="fixture", new_string="newer"))
    assert "+newer" in output(session, "git diff && git add -A && git stash -q && git stash pop -q")
    assert "newer" in ran(session.call("Read", file_path="tests/key.pem"))["content"]
    assert "hunter2" not in output(session, "git commit -qam second; git show")


def test_adding_a_secret_to_git_reveals_nothing(project):
    _, opened = project
    session = opened()
    forged = "git update-index --add --cacheinfo 100644,$(git rev-parse @:tests/key.pem),prod.env"
    output(session, script(f"git add -f .env; {forged}; git commit -qm x"))
    nested = "git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),tls.key"
    output(session, script(f"cd app; git init -q; {nested}"))
    for each in (session, opened()):
        assert "hunter2" not in everything_seen(each)
        assert each.call("Read", file_path=".env")["status"] == "denied"


def test_a_name_that_a_sandbox_had_git_track_does_not_expose_what_the_user_puts_there(project):
    folder, opened = project
    session = opened()
    output(session, script("echo blank > db.env; git add db.env; git commit -qm x"))
    assert output(session, "cat db.env") == "blank"
    (folder / "db.env").write_text("hunter2")
    assert "hunter2" not in everything_seen(session)
    assert session.call("Read", file_path="db.env")["status"] == "denied"


def test_a_file_shows_once_the_user_adds_it_and_hides_once_git_overlooks_or_drops_it(project):
    folder, opened = project
    session = opened()
    assert "hunter2" not in everything_seen(session)
    git(folder, "add", "prod.env")
    assert output(session, "cat prod.env") == "hunter2"
    git(folder, "rm", "-q", "--cached", "prod.env")
    git(folder, "update-index", "--skip-worktree", "tests/key.pem")
    (folder / "tests/key.pem").write_text("hunter2")
    assert "hunter2" not in everything_seen(session)
    output(session, script("git update-index --no-skip-worktree tests/key.pem"))
    assert "hunter2" not in everything_seen(session)


def test_a_tracked_file_whose_bytes_git_lacks_at_the_start_is_hidden(project):
    folder, opened = project
    git(folder, "config", "filter.crypt.clean", "tr a-z b-za")
    save(folder / ".git/info/attributes", "prod.env filter=crypt\n")
    git(folder, "add", "prod.env")
    assert "hunter2" not in everything_seen(opened())


@pytest.mark.extended
@pytest.mark.parametrize("editor", ["tool", "in place", "by rename"])
def test_a_fixture_that_came_later_can_be_edited_and_committed(project, editor):
    folder, opened = project
    session = opened()
    output(session, "true")
    save(folder / "web/.npmrc", "old\n")
    git(folder, "add", "web/.npmrc")
    if editor == "tool":
        ran(session.call("Edit", file_path="web/.npmrc", old_string="old", new_string="new"))
    else:
        edits = {"in place": "echo new > web/.npmrc", "by rename": "sed -i s/old/new/ web/.npmrc"}
        output(session, edits[editor])
    assert output(opened(), "cat web/.npmrc") == "new"
    assert "+new" in output(session, "git commit -qam edit; git show")


def test_the_user_can_edit_a_fixture_and_a_split_index_is_read(project):
    folder, opened = project
    git(folder, "update-index", "--split-index")
    session = opened()
    assert output(session, "cat tests/key.pem") == "fixture"
    (folder / "tests/key.pem").write_text("edited")
    assert output(session, "cat tests/key.pem") == "edited"


def test_a_secret_named_link_hides_no_file_that_a_hook_may_need(project):
    folder, opened = project
    save(folder / ".claude/blocked.txt", "forbidden")
    session = opened()
    output(session, script("ln -s .claude/blocked.txt x.env"))
    assert output(session, "cat .claude/blocked.txt") == "forbidden"


def test_the_settings_of_a_project_below_are_protected_too(project):
    save(project[0] / "sub/.callgate/settings.json", {})
    assert refused(project[1](), "echo > sub/.callgate/settings.json")


def test_a_folder_of_a_larger_repository_keeps_its_fixtures(project):
    folder, opened = project
    (folder / ".git").rename(folder.parent / ".git")
    git(folder, "add", "tests/key.pem")
    assert output(opened(), "cat tests/key.pem") == "fixture"


def test_a_call_that_makes_such_files_is_not_cut_short_and_jobs_outlive_it(project):
    session = project[1]()
    job = ran(session.bash("sleep 600", run_in_background=True))["background_id"]
    making = "echo a > server.pem; sleep 0.6; cat server.pem; rm server.pem"
    cloning = "git clone -q --no-checkout . copy; cp -r tests copy; sleep 0.6; git -C copy reset -q"
    assert output(session, script(f"{making}; {cloning}")) == "a"
    assert output(session, "cat copy/tests/key.pem") == "fixture"
    assert "running" in ran(session.call("BashOutput", bash_id=job))["content"]


def test_a_secret_that_the_user_adds_never_reaches_a_job(project):
    folder, opened = project
    session = opened()
    watching = "until [ -e later/plain ]; do sleep 0.01; done; cat later/.env later/p* >/tmp/seen"
    output(session, script(f"({watching}; touch /tmp/done) &>/dev/null &"))
    save(folder / "later/.env", "hunter2")
    save(folder / "later/plain", "plain")
    waiting = script("until [ -e /tmp/done ]; do sleep 0.01; done; cat /tmp/seen")
    assert output(session, waiting) == "plain"


def test_an_agents_own_rule_does_not_uncover_what_a_secret_link_leads_to(project):
    folder, opened = project
    save(folder / "config/dev", "hunter2")
    (folder / "dev.env").symlink_to("config/dev")
    assert "hunter2" not in everything_seen(opened("Edit(/config/**)"))
    ran(opened().bash(script("rm -f dev.env")))
    assert "hunter2" not in everything_seen(opened())
    git(folder, "add", "config/dev")
    assert output(opened(), "cat config/dev") == "hunter2"


def test_a_push_carries_fixtures_and_leaves_secrets_behind(gateway, project):
    name = new_id("w")
    pushed = gateway.cli("workspace", "push", name, project[0])
    assert "Left out .env: " in pushed.stderr
    seen = everything_seen(open_session(gateway, workspace=name))
    assert "fixture" in seen and "hunter2" not in seen
