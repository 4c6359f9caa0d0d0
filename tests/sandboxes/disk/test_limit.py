"""A session's own limit, with real sandboxes. No command here writes more than 200 MB."""

import shlex

import pytest

from tests.support.gateway import eventually

pytestmark = pytest.mark.docker
SETTINGS = {"permissions": {"allow": ["Bash"]}}
GROWING = "for _ in $(seq 200); do head -c 1M /dev/urandom; sleep 0.02; done"


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    config = "[sandbox]\ndisk_mb = 8"
    with serve(tmp_path_factory.mktemp("limit"), settings=SETTINGS, config=config) as gateway:
        yield gateway


def stops(gateway, session):
    events = gateway.events(event="session.disk_stopped", session_id=session.id)
    return [(event["details"]["cause"], event["details"]["cleared"]) for event in events]


def test_a_session_over_its_limit_is_told_why_and_recovers_by_removing_files(gateway):
    session = gateway.session()
    session.bash("echo landed > work; echo kept > ~/small")
    call = session.bash(f"mkdir ~/closed; exec >~/closed/f; chmod 0 ~/closed; {GROWING}; sleep 60")
    assert call["status"] == "interrupted"
    for said in ("8 MB (sandbox.disk_mb)", "Remove files"):
        assert said in call["result"]["content"]
    assert eventually(lambda: stops(gateway, session)) == [("limit", False)]
    assert 'callgate_disk_stops_total{cause="limit"}' in gateway.admin.get("/metrics").text

    assert session.post("Write", file_path="large", content="x" * 100_000).status_code == 429
    call = session.bash("chmod 700 ~/closed; rm -r ~/closed; yes | head -c 2M > more; cat ~/small")
    assert (call["result"]["stdout"], call["effects"]["state"]) == ("kept\n", "applied")
    assert (gateway.workspace / "work").read_text() == "landed\n"


def test_a_deleted_file_that_is_still_open_counts(gateway):
    session = gateway.session()
    call = session.bash(f"exec >~/f; rm ~/f; {GROWING}; sleep 60")
    assert (call["status"], "sandbox.disk_mb" in call["result"]["content"]) == ("interrupted", True)


@pytest.mark.extended
def test_one_that_goes_on_adding_loses_its_home_and_nothing_that_landed(gateway):
    session = gateway.session()
    session.bash("echo landed > earlier")
    told = (session.bash(f"exec >>~/f; {GROWING}")["result"]["content"] for _ in range(5))
    assert "Remove files" in next(told)
    assert any("were deleted" in each for each in told)
    assert session.bash("ls -A ~; cat earlier")["result"]["stdout"] == "landed\n"


@pytest.mark.extended
def test_ending_one_frees_its_copy_and_lands_none_of_the_excess(gateway):
    session = gateway.session()
    assert session.bash(f"exec >huge; {GROWING}; sleep 60")["status"] == "interrupted"
    session.end()
    assert not (gateway.workspace / "huge").exists()
    assert not list(gateway.state_dir.glob("sandboxes/*/*copies/*/tree-*/huge"))
    assert not list(gateway.state_dir.glob(f"sandboxes/*/homes/{session.id}*"))


def test_no_call_takes_space_without_writing_it(gateway):
    program = """
import ctypes, errno, fcntl, os, struct
libc, fd = ctypes.CDLL(None, use_errno=True), os.open(os.environ["HOME"] + "/f", 0o102)
def fallocate(mode):
    failed = libc.fallocate(fd, mode, ctypes.c_long(0), ctypes.c_long(1 << 20))
    return ctypes.get_errno() if failed else 0
assert [fallocate(mode) for mode in (0, 1, 16)] == [errno.EOPNOTSUPP] * 3
reserve = struct.pack("hhqq24x", 0, 0, 0, 1 << 20)
assert libc.ioctl(fd, 0x4030582A, reserve) and ctypes.get_errno() == errno.EOPNOTSUPP
assert os.fstat(fd).st_blocks == 0
os.posix_fallocate(fd, 0, 1 << 20)
print(os.fstat(fd).st_size, fallocate(3))
"""
    result = gateway.session().bash(f"python3 -c {shlex.quote(program)}")["result"]
    assert result["content"].split() == [str(1 << 20), "0"]
