"""What only a real container shows: its mounts, its jobs and its death."""

import json
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.copies import changed, hand_over, read, refusal, rules, write
from tests.support.disks import small_file_system
from tests.support.gateway import Gateway, Session, eventually
from tests.support.sandboxes import output, python, ran, script

pytestmark = pytest.mark.docker

CONFIG = """
[workspaces.linked]
path = "{linked}"

[workspaces.mounted]
path = "{mounted}"

[profiles.data.sandbox]
mounts = [
    {{ source = "{linked}/data", target = "/workspace/data", read_only = false }},
    {{ source = "{top}/cache", target = "/workspace/.venv/cache", read_only = false }},
    {{ source = "{top}/cache", target = "/workspace/assets/raw", read_only = false }},
]

[profiles.inner.sandbox]
mounts = [{{ source = "{mounted}/data", target = "/workspace/data", read_only = false }}]

[profiles.library]
settings = ["{top}/library.json"]
"""


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """A workspace under /tmp and one elsewhere, since the sandbox has a /tmp of its own."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as linked,
        tempfile.TemporaryDirectory(dir="/var/tmp") as mounted,
    ):
        places = {"top": tmp_path_factory.mktemp("places"), "linked": Path(linked)}
        yield places | {"mounted": Path(mounted)}


@pytest.fixture(scope="module")
def gateway(serve, places, tmp_path_factory):
    top = places["top"]
    settings = {"permissions": {"additionalDirectories": [f"{top}/library"]}}
    write(top, {"library.json": json.dumps(settings), "library/": None, "cache/kept": "1"})
    write(places["linked"], {"data/": None})
    for folder in places.values():
        hand_over(folder)
    with serve(tmp_path_factory.mktemp("gateway"), config=CONFIG.format(**places)) as gateway:
        yield gateway


@pytest.fixture
def open_session(gateway):
    with ExitStack() as stack:

        def open_session(**body):
            session = gateway.session(**{"mode": "bypassPermissions", **body})
            stack.callback(gateway.admin.delete, session.path)
            return session

        yield open_session


@pytest.mark.extended
@pytest.mark.parametrize("name", ["linked", "mounted"])
def test_the_hosts_path_leads_to_the_copy_and_rules_hold_there(open_session, places, name):
    write(path := places[name], {"notes": "secret", "locked": "old", "open": "text"})
    session = open_session(workspace=name, **rules(deny=["Read(notes)", "Edit(locked)"]))
    assert "text" in ran(session.call("Read", file_path=f"{path}/open"))["content"]
    assert changed(session.bash(f"cd {path} && echo x > made")) == {"made": "added"}
    assert session.call("Read", file_path=f"{path}/notes")["status"] == "denied"
    assert session.call("Write", file_path=f"{path}/locked", content="")["status"] == "denied"
    assert "secret" not in ran(session.bash(script(f"cat {path}/notes")))["content"]
    refusal(session.bash(script(f"echo new > {path}/locked")))
    assert read(path)["locked"] == "old"


@pytest.mark.parametrize("name", ["linked", "mounted"])
def test_an_edit_by_the_hosts_path_needs_no_more_approval(open_session, places, name):
    session = open_session(workspace=name, mode="acceptEdits")
    call = session.call("Write", file_path=f"{places[name]}/by-host-path", content="")
    assert changed(call) == {"by-host-path": "added"}


def test_an_additional_directory_is_a_base_like_the_workspace(gateway, open_session, places):
    write(library := places["top"] / "library", files := {"a": "old\n", ".env": "secret"})
    session = open_session(workspace="mounted", profile="library")
    assert output(session, script(f"ls -A {library}")) == "a"
    call = session.bash(f"echo new > {library}/a; echo new > both")
    assert changed(call) == {f"{library}/a": "modified", "both": "added"}
    assert read(library)["a"] == "new\n"
    refusal(session.bash(script(f"cd {library}; mkdir .claude; touch b .claude/settings.json")))
    gateway.approver.post(f"/v1/calls/{call['id']}/undo", json={}).raise_for_status()
    assert read(library) == files
    assert output(session, f"cat {library}/a; [ ! -e both ]") == "old"


def test_a_mount_inside_the_workspace_is_direct_and_no_sync_empties_it(open_session, places):
    write(places["linked"], {"data/set": "1", ".venv/lib": "2"})
    session = open_session(workspace="linked", profile="data")
    assert output(session, "cat data/set .venv/lib .venv/cache/kept") == "121"
    assert session.bash("printf 3 > data/new")["effects"] is None
    assert read(places["linked"] / "data") == {"set": "1", "new": "3"}
    refusal(session.bash(script("mv assets moved; mkdir .claude; touch .claude/settings.json")))
    output(session, "true")
    assert read(places["top"] / "cache") == {"kept": "1"}
    assert not (places["linked"] / "moved").exists()


def test_a_mount_inside_the_workspace_is_at_the_hosts_path_too(open_session, places):
    write(data := places["mounted"] / "data", {"set": "1", ".env": "secret"})
    hand_over(data)
    session = open_session(workspace="mounted", profile="inner")
    assert output(session, script(f"cd {data}; cat set .env; printf 2 > new")) == "1"
    assert read(data)["new"] == "2"


def test_a_kept_workspaces_venv_works_in_the_next_session(gateway, open_session):
    first = open_session(workspace="kept")
    install = "echo 'print(42)' > $(echo .venv/lib/*/site-packages)/answer.py"
    assert first.bash(script(f"python3 -m venv --without-pip .venv; {install}"))["effects"] is None
    first.end()
    # With other rules it inherits no copy, so the venv comes from the workspace itself.
    later = open_session(workspace="kept", **rules(deny=["Read(notes)"]))
    assert output(later, ".venv/bin/python -m answer") == "42"


def test_a_jobs_last_changes_land_when_its_session_ends(gateway, open_session):
    session = open_session()
    job = "echo begun > log; touch /tmp/began; while :; do echo more >> log; sleep 0.1; done"
    call = session.bash(script(job), run_in_background=True)
    output(session, "until [ -e /tmp/began ]; do sleep 0.05; done")
    lines = int(output(session, "sleep 0.3; wc -l < log"))
    session.end()
    assert read(gateway.workspace)["log"].count("\n") >= lines > 1
    assert call["status"] == "completed"


@pytest.mark.parametrize(("name", "state"), [("made", "applied"), ("locked", "discarded")])
def test_a_call_whose_container_is_killed_has_its_changes_judged(
    gateway, open_session, name, state
):
    session = open_session(**rules(deny=["Edit(locked)"]))
    call = session.start(script(f"touch {name} /tmp/wrote; sleep 100"))

    def own():
        found = gateway.containers()
        return [each for each in found if each.attrs["Labels"]["callgate.session"] == session.id]

    (container,) = eventually(own)
    eventually(lambda: container.exec_run(["test", "-e", "/tmp/wrote"]).exit_code == 0)
    container.kill()
    assert gateway.ended(call)["effects"]["state"] == state
    assert (gateway.workspace / name).exists() is (state == "applied")


@pytest.fixture
def small_disk(tmp_path):
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(small_file_system(tmp_path / name, 8))


@pytest.mark.extended
@pytest.mark.parametrize("full", ["workspace", "data"])
def test_a_full_disk_loses_nothing(serve, tmp_path, small_disk, full):
    disk = small_disk(full)
    write(tmp_path / "workspace", files := {"a": "old", "b": "old"})
    with serve(tmp_path, config=f'[sandbox]\ndata_dir = "{tmp_path}/data"') as gateway:
        session = gateway.session(mode="bypassPermissions")
        output(session, "true")
        room = os.statvfs(disk)
        spare = 1_000_000 if full == "workspace" else 3_000_000
        (disk / "filler.pem").write_bytes(bytes(room.f_bavail * room.f_frsize - spare))
        call = session.bash(
            python("open('a', 'w').write('new'); open('b', 'w').write('b' * 2**21)")
        )
        assert "full" in refusal(call)
        assert {name: read(gateway.workspace)[name] for name in files} == files
        (disk / "filler.pem").unlink()
        session.end()
        assert read(gateway.workspace) == {"a": "new", "b": "b" * 2**21}


@pytest.mark.extended
def test_two_replicas_share_a_base_and_one_lands_what_the_other_left(postgres, tmp_path):
    write(base := tmp_path / "base", {"shared": "0"})
    roles = ("AGENT", "APPROVER", "ADMIN")
    env = {f"CALLGATE_{role}_TOKEN": f"the-{role}-token-of-the-replicas" for role in roles}
    env |= {"CALLGATE_AUDIT__KEY": "the-audit-key-that-the-replicas-share"}
    env |= {"CALLGATE_DATABASE_URL": postgres.new_database()}
    config = f'[sandbox]\ndata_dir = "{tmp_path}/data"\n[workspaces.base]\npath = "{base}"'
    with ExitStack() as stack:
        a, b = (Gateway(tmp_path / name, config=config, env=env, bind=False) for name in "ab")
        for each in (a, b):
            stack.callback(each.close)
            each.start()
        first, second = (x.session(workspace="base", mode="bypassPermissions") for x in (a, b))
        assert changed(first.bash("printf 1 > shared")) == {"shared": "modified"}
        assert output(second, "cat shared") == "1"
        call = first.start("printf 2 > left; touch /tmp/wrote; sleep 3")
        (container,) = a.containers()
        eventually(lambda: container.exec_run(["test", "-e", "/tmp/wrote"]).exit_code == 0)
        a.kill()
        output(second, "printf 3 > shared")
        assert changed(b.ended(call)) == {"left": "added"}
        assert output(Session(b, b.agent, first.id), "cat shared left") == "32"
        assert output(second, "cat shared left") == "32"
        assert read(base) == {"shared": "3", "left": "2"}
