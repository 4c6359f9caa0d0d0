"""Real sandboxes fill a small disk, which holds the database too."""

import shlex
import threading
from contextlib import contextmanager

import pytest

from gateway.core.values import new_id
from tests.support.disks import filled, free_mb, small_file_system
from tests.support.gateway import MIN_FREE_MB, eventually, running_gateway

pytestmark = pytest.mark.extended
DISK_MB, FLOOR_MB = 400, 40
SETTINGS = {"permissions": {"allow": ["Bash"]}}
# The files are in a socket's queue, where no list of open files shows them.
HIDING = """
import os, socket, time
ends, home = socket.socketpair(), os.environ["HOME"]
while (free := os.statvfs(home).f_bavail * 4096) > 500_000:
    fd = os.open(home, os.O_TMPFILE | os.O_RDWR)
    os.posix_fallocate(fd, 0, min(free - 400_000, 4 << 20))
    socket.send_fds(ends[0], [b"."], [fd])
    os.close(fd)
time.sleep(60)
"""
ALL_THAT_IS_FREE = "$(df --output=avail -B1 ~ | tail -1)"
WRITING = "while :; do yes >> ~/f; done 2>/dev/null"
GREEDY = {
    "in the workspace": ("yes > f; sleep 60", "bytes"),
    # A runner that is slow to answer leaves it to be found by a restart.
    "unlinked": ("exec 3> ~/f; rm ~/f; yes >&3; sleep 60", "bytes", "hidden"),
    "empty files": ("cd ~; seq 6000 | xargs touch 2>/dev/null; sleep 60", "files"),
    "hidden": (f"python3 -c {shlex.quote(HIDING)}", "hidden"),
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder, env = tmp_path_factory.mktemp("filling"), {MIN_FREE_MB: str(FLOOR_MB)}
    with (
        small_file_system(folder / "state", DISK_MB, files=5000),
        running_gateway(folder, settings=SETTINGS, env=env, bind=False) as gateway,
    ):
        yield gateway


@pytest.fixture(scope="module")
def neighbour(gateway):
    session = new_tenants_session(gateway)
    session.bash("echo kept > ~/own; echo kept > /tmp/own")
    return session


def new_tenants_session(gateway):
    name = new_id("tenant")
    return gateway.session(gateway.client_for(name, "agent", name))


@contextmanager
def working(neighbour):
    """None of its calls may fail meanwhile, and its sandbox may not be restarted."""
    replies, done = [], threading.Event()

    def work():
        while not done.wait(0.05):
            replies.append(neighbour.post("Bash", command="cat ~/own /tmp/own"))

    (thread := threading.Thread(target=work)).start()
    try:
        yield
        eventually(lambda: replies)
    finally:
        done.set()
        thread.join()
    for reply in replies:
        assert (reply.json().get("result") or {}).get("content") == "kept\nkept", reply.text


def stops(gateway, session):
    return eventually(lambda: gateway.events(event="session.disk_stopped", session_id=session.id))


def readiness(gateway):
    return gateway.admin.get("/readyz").status_code, gateway.admin.get("/v1/health").text


@pytest.mark.parametrize("way", GREEDY)
def test_the_session_that_fills_it_is_stopped_and_others_go_on(gateway, neighbour, way):
    (command, *causes), session = GREEDY[way], new_tenants_session(gateway)
    session.bash("echo landed > work")
    with working(neighbour):
        call = session.bash(command)
        assert call["status"] == "interrupted", call
        assert "the disk is" in call["result"]["content"]
        assert stops(gateway, session)[0]["details"]["cause"] in causes
        assert session.bash("cat work")["result"]["stdout"] == "landed\n"
        assert readiness(gateway)[0] == 200
        session.end()
    assert free_mb(gateway.state_dir) > DISK_MB - 2 * FLOOR_MB


def test_a_command_that_ends_as_the_disk_fills_is_told_why_all_the_same(gateway, neighbour):
    session = new_tenants_session(gateway)
    with working(neighbour):
        filling = f"sleep 0.1; head -c $(({ALL_THAT_IS_FREE} - 500000)) /dev/zero > ~/f"
        assert "sandbox.min_free_mb" in session.bash(filling)["result"]["content"]
        session.end()


def test_several_at_once_are_all_stopped(gateway, neighbour):
    sessions = [new_tenants_session(gateway) for _ in range(2)]
    with working(neighbour):
        waiting = "until [ -e /tmp/go ]; do sleep 0.05; done; "
        calls = [each.start(waiting + WRITING) for each in sessions]
        ids = {each.id for each in sessions}
        for container in gateway.containers():
            if container.attrs["Labels"]["callgate.session"] in ids:
                container.exec_run("touch /tmp/go", detach=True)
        assert [gateway.ended(call)["status"] for call in calls] == ["interrupted"] * 2
        for each in sessions:
            each.end()


def test_changes_that_the_disk_cannot_take_are_not_written_again(gateway, neighbour):
    session = gateway.session()
    with working(neighbour):
        told = session.bash("truncate -s 300M sparse")["result"]["content"]
        assert "sandbox.min_free_mb" in told
        assert session.bash("rm sparse; echo 1 > small")["effects"]["state"] == "applied"
        session.end()
    assert free_mb(gateway.state_dir) > DISK_MB - 2 * FLOOR_MB


def test_an_idle_copy_goes_before_anyone_is_stopped(gateway):
    earlier = gateway.session(workspace="kept")
    earlier.bash("head -c 200M /dev/zero > /var/cache/callgate/packages")
    earlier.end()
    assert free_mb(gateway.state_dir) < 200
    session = gateway.session()
    # It passes the floor, but stays clear of half of it, where nothing can wait.
    waiting = f"until [ {ALL_THAT_IS_FREE} -gt {(FLOOR_MB - 6) << 20} ]; do sleep 0.1; done"
    slowly = f"for n in $(seq 24); do head -c 8M /dev/zero > ~/$n; sleep 0.05; {waiting}; done"
    assert session.bash(slowly)["status"] == "completed"
    session.end()
    assert not gateway.events(event="session.disk_stopped", session_id=session.id)


def test_an_idle_tenant_that_took_most_of_it_gives_way_to_a_small_one(gateway, neighbour):
    hoarder, builder = new_tenants_session(gateway), new_tenants_session(gateway)
    builder.bash("true")
    hoarder.bash("echo landed > work")
    spare = (FLOOR_MB + 20) << 20
    hoarder.bash(f"head -c $(({ALL_THAT_IS_FREE} - {spare})) /dev/zero > ~/f")
    with working(neighbour):
        # It passes the floor and its share, but stays clear of where nothing can wait.
        slowly = "for n in $(seq 17); do head -c 2M /dev/zero > ~/$n; sleep 0.1; done"
        waiting = f"until [ {ALL_THAT_IS_FREE} -gt {2 * spare} ]; do sleep 0.1; done"
        call = builder.bash(f"{slowly}; {waiting}; head -c 100M /dev/zero > ~/more")
        assert (call["status"], call["result"]["exit_code"]) == ("completed", 0)
        assert "were deleted" in hoarder.bash("cat work")["result"]["content"]
        assert hoarder.bash("cat work; ls ~")["result"]["stdout"] == "landed\n"
    for each in (hoarder, builder):
        each.end()


def test_when_another_program_fills_it_small_sessions_go_on_and_can_end(gateway, neighbour):
    session = gateway.session()
    session.bash("head -c 5M /dev/zero > ~/f")
    with working(neighbour):
        with filled(gateway.state_dir, leaving_mb=FLOOR_MB / 4):
            assert session.bash("echo 1 > small")["effects"]["state"] == "applied"
            status, told = readiness(gateway)
            assert (status, "below its floor" in told) == (200, True)
        with filled(gateway.state_dir):
            status, told = readiness(gateway)
            assert (status, "is full" in told) == (503, True)
            assert session.bash("echo committed")["result"]["stdout"] == "committed\n"
            session.end()
            assert free_mb(gateway.state_dir) > 4
    assert gateway.cli("audit", "verify").returncode == 0
