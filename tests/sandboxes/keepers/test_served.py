"""A gateway whose keeper is another process, which may die at any moment."""

import random

import pytest

from gateway.core.errors import NotFound
from gateway.sandboxes.mounts.folder_names import folder_name
from gateway.sandboxes.sync.folders import CopyFolder
from gateway.sandboxes.sync.marks import read_marks
from tests.support.changes import POLICIES, SETTINGS, changed, diff, files_in, undone
from tests.support.copies import git, program, rules, serving_projects
from tests.support.gateway import eventually
from tests.support.keepers import KeeperProcesses

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def keepers():
    return KeeperProcesses()


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory, keepers):
    folder = tmp_path_factory.mktemp("keepers")
    with serve(folder, settings=SETTINGS, policies=POLICIES, keepers=keepers) as gateway:
        yield gateway


@pytest.fixture
def session(gateway):
    session = gateway.session()
    yield session
    session.end()


def test_files_enter_land_ask_and_are_undone(gateway, session, keepers):
    base = gateway.workspace
    (base / "a").write_text("old\n")
    (base / ".env").write_text("secret")
    call = session.bash("ls; echo new > a")
    assert (call["result"]["stdout"], changed(call)) == ("a\n", ("applied", {"a": "modified"}))
    assert "-old\n+new" in diff(gateway.approver, call).json()["diff"]
    asking = session.bash("echo wanted > b.ask")
    assert asking["status"] == "pending_approval" and not (base / "b.ask").exists()
    assert changed(gateway.approve(asking))[0] == "applied"
    undone(gateway.approver, session)
    assert files_in(base) == {"a": "old\n", ".env": "secret"}
    assert len(keepers.started) == 1


def test_staged_work_is_applied(gateway):
    session = gateway.session(staged=True)
    assert changed(session.bash("echo x > staged"))[0] == "staged"
    session.end()
    assert not (gateway.workspace / "staged").exists()
    assert gateway.approver.post(f"{session.path}/apply", json={}).status_code == 200
    assert (gateway.workspace / "staged").read_text() == "x\n"


def test_the_sandbox_outlives_its_keeper(gateway, session, keepers):
    session.bash("echo kept > /tmp/mark")
    keepers.kill()
    (gateway.workspace / "saved").write_text("meanwhile\n")
    call = session.bash("cat /tmp/mark saved > both")
    assert changed(call) == ("applied", {"both": "added"})
    assert (gateway.workspace / "both").read_text() == "kept\nmeanwhile\n"


@pytest.mark.parametrize("seed", range(2))
def test_a_set_lands_whole_and_once_if_its_keeper_dies_applying_it(gateway, session, keepers, seed):
    names = [f"many-{seed}/{number}" for number in range(200)]
    session.bash("true")
    doomed = keepers.started[-1]
    keepers.kill_after(b"BaseWriter", random.Random(seed).uniform(0, 0.02) * seed)
    call = session.bash(f"mkdir many-{seed}; touch {' '.join(names)}")
    assert (call["effects"]["state"], call["effects"]["count"]) == ("applied", 200)
    assert len(files_in(gateway.workspace / f"many-{seed}")) == 200
    eventually(lambda: doomed.returncode)
    assert session.bash("true")["effects"] is None


def test_changes_stay_in_the_copy_if_its_keeper_dies_taking_them(gateway, session, keepers):
    session.bash("true")
    keepers.kill_after(b"CopyWorker.freeze")
    session.bash("echo once >> late")
    session.bash("true")
    assert (gateway.workspace / "late").read_text() == "once\n"


def test_a_mark_that_was_lost_with_its_keeper_is_written_again(gateway, session, keepers):
    session.bash("true")
    (marks,) = gateway.state_dir.glob(f"**/copies/{folder_name(session.id)}/marks")
    keepers.kill()
    marks.write_bytes(b"")
    session.call("Read", file_path="missing")
    assert read_marks(CopyFolder(marks.parent)).unsettled


@pytest.mark.extended
def test_the_sets_of_a_workspace_that_is_gone_still_expire(serve, tmp_path):
    class Once(KeeperProcesses):
        async def connect(self, workspace):
            if self.started:
                raise NotFound("The workspace has been deleted.")
            return await super().connect(workspace)

    keepers, config = Once(), "[undo]\nretention_s = 1\n"
    with serve(tmp_path, settings=SETTINGS, config=config, keepers=keepers) as gateway:
        call = gateway.session().bash("echo new > a")
        keepers.kill()
        eventually(lambda: diff(gateway.admin, call).status_code == 409)


@pytest.mark.extended
def test_commits_and_files_under_an_ask_rule_cross_the_link(serve, tmp_path):
    with serving_projects(serve, tmp_path, 1, keepers=KeeperProcesses()) as projects:
        project = projects.new().commit({"a": "1"})
        project.write({"asked": "2"})
        session = project.open(**rules(ask=["Read(asked)"]))
        assert session.bash("cat asked")["status"] == "pending_approval"
        call = program(session, lambda copy: git(copy, "commit", "--allow-empty", "-m", "Mine"))
        assert "Mine" in project.git("log")
        assert "/workspace/asked" in session.get()["boundary"]["masked"]
        undone(projects.gateway.approver, call)
        assert "Mine" not in project.git("log")
