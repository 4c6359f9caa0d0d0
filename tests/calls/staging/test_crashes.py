"""Staged work across kill -9, and among replicas."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import crashing
from tests.support.changes import SETTINGS
from tests.support.crashing import killed_at
from tests.support.gateway import Gateway, running_gateway
from tests.support.repositories import HISTORY, described, run
from tests.support.staging import applied, is_waiting, review, staged_paths, stages_of

pytestmark = [pytest.mark.docker, pytest.mark.extended]
LINES = "seq 20 > list"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("crashes"), settings=SETTINGS)
    gateway.main = crashing.WITH_TRAPS
    try:
        yield gateway.start()
        assert gateway.cli("audit", "verify").returncode == 0
    finally:
        gateway.close()


def test_work_survives_a_kill_and_its_session_goes_on(gateway, stage, base):
    session, ended = stage(), stage()
    ended.bash("echo 1 > ended")
    ended.end()
    killed_at(gateway, "before apply", lambda: session.bash("echo 1 > a"))
    session.client = gateway.agent
    assert session.bash("cat a; echo 2 > b")["result"]["stdout"] == "1\n"
    assert staged_paths(session) == {"a": "added", "b": "added"} and not any(base.iterdir())
    applied(session)
    applied(ended)
    assert sorted(path.name for path in base.iterdir()) == ["a", "b", "ended"]


def test_a_clone_that_a_kill_cuts_short_is_made_again(gateway, stage, base):
    (base / "a").write_text("1\n")
    session = stage()
    killed_at(gateway, "before sealing a stage", lambda: session.bash("true"))
    session.client = gateway.agent
    assert session.bash("cat a")["result"]["stdout"] == "1\n"
    assert [path.name for path in stages_of(session)[0].iterdir()] == ["workspace"]


@pytest.mark.parametrize(
    "point",
    ["before commit", "before apply", "after a swap", "before moving refs", "after apply"],
)
def test_a_kill_during_an_apply_gives_all_or_nothing_once(gateway, stage, base, point):
    run(base, f"{HISTORY}{LINES}; git add list; git commit -qm list")
    session = stage()
    made = session.bash("sed -i 2d list; rm a; echo 1 > z; git commit -qam x; git rev-parse HEAD")
    session.end()
    run(base, "sed -i 18d list")
    before = described(base)
    killed_at(gateway, point, lambda: review(gateway.approver, session, "apply"))
    if point == "before commit":
        assert described(base) == before
        applied(session)
    assert not is_waiting(session)
    assert review(gateway.approver, session, "apply").status_code == 409
    assert (base / "list").read_text() == run(base, "seq 20 | sed '2d; 18d'")
    assert run(base, "git status --porcelain") == " D a\n M list\n?? z\n"
    tip = run(base, f"git fsck --no-dangling 2>&1; git rev-parse callgate/{session.id}")
    assert tip == made["result"]["stdout"]
    wanted = {"session_id": session.id, "event": "changes.applied"}
    assert len(gateway.admin.get("/v1/audit", params=wanted).json()["items"]) == 1


def test_a_kill_during_a_discard_still_reverts_the_sandbox(gateway, stage):
    session = stage()
    session.bash("echo 1 > a; echo 1 > b")
    killed_at(gateway, "after a swap", lambda: review(gateway.approver, session, "discard"))
    session.client = gateway.agent
    result = session.bash("ls")["result"]
    assert result["stdout"] == "" and "discarded your staged changes" in result["content"]
    assert not is_waiting(session)


@pytest.mark.postgres
def test_of_applies_sent_to_two_replicas_one_lands(postgres, tmp_path):
    config = (
        f'database_url = "{postgres.new_database()}"\n[sandbox]\ndata_dir = "{tmp_path}/data"\n'
    )
    env = {
        f"CALLGATE_{role}_TOKEN": f"cg_{role}{'x' * 32}" for role in ("AGENT", "APPROVER", "ADMIN")
    }
    options = {"settings": SETTINGS, "config": config, "bind": False}
    options["env"] = env | {"CALLGATE_AUDIT__KEY": "k" * 64}
    with (
        running_gateway(tmp_path / "1", **options) as one,
        running_gateway(tmp_path / "2", **options) as other,
        ThreadPoolExecutor() as threads,
    ):
        for number in range(5):
            session = one.session(staged=True, workspace="kept")
            session.bash(f"echo {number} >> log")
            session.end()
            sent = [
                threads.submit(review, each.approver, session, "apply") for each in (one, other) * 2
            ]
            assert sorted(each.result().status_code for each in sent) == [200, 409, 409, 409]
        assert (
            other.session(workspace="kept").bash("cat log")["result"]["stdout"] == "0\n1\n2\n3\n4\n"
        )
