"""An engine that cannot see the gateway's files, so that sandboxes' own are in its volumes."""

import json

import pytest

from gateway.sandboxes.backends.docker.backend import open_docker
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.mounts.storage import Storage
from tests.sandboxes.behaviour import OPTIONS, SandboxBehaviour
from tests.support.channels import PLACEHOLDER, make_channel
from tests.support.copies import changed, git, hand_over, read, write
from tests.support.gateway import eventually, running_gateway
from tests.support.sandboxes import open_session, output, ran, script

pytestmark = [pytest.mark.docker, pytest.mark.extended]

FILES = {"a": "1", "src/b": "2"}
_WORKSPACES = ("bound", "project", "inherited", "pruned", "mounting")
_SERVER = """
import json, os, pwd, sys
for request in map(json.loads, sys.stdin):
    result = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "own", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "who", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": pwd.getpwuid(os.getuid()).pw_name}]},
    }.get(request["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
_SERVER_CONFIG = (
    f'mcp_servers.own = {{ command = "python3", args = ["-c", {json.dumps(_SERVER)}] }}'
)
_CONFIG = """
sandbox.package_channel = "{channel}"
sandbox.toolchain_dir = "{top}/tools"
profiles.equipped.sandbox.packages = ["greet"]
profiles.additional.settings = ["{top}/additional.json"]
profiles.unseen.sandbox.mounts = [{{ source = "{top}/data", target = "/mnt/data" }}]
profiles.relayed.sandbox.mounts = [{{ source = "{engine}/relayed", target = "/mnt/data" }}]
profiles.shared.sandbox.mounts = [
    {{ source = "{engine}/shared/data", target = "/workspace/vendor/data", read_only = false }},
]
"""


@pytest.fixture(scope="module")
def top(remote_engine):
    """Outside /tmp, so that a workspace is mounted at its host path too."""
    return remote_engine.folder / "unseen"


@pytest.fixture(scope="module")
def gateway(top, remote_engine):
    channel = make_channel(top / "channel", {"greet": {"bin/greet": f"echo {PLACEHOLDER}"}})
    config = OPTIONS["config"] + _CONFIG.format(
        top=top, channel=channel, engine=remote_engine.folder
    )
    for name in _WORKSPACES:
        write(top / name, FILES)
        hand_over(top / name)
        config += f'workspaces.{name}.path = "{top / name}"\n'
    additional = {"permissions": {"additionalDirectories": [f"{top}/library"]}}
    write(top, {"additional.json": json.dumps(additional), "library/c": "3", "data/d": "ours"})
    write(remote_engine.folder, {"shared/data/key": "secret", "shared/data/e": "5"})
    hand_over(remote_engine.folder / "shared")
    options = {**OPTIONS, "config": config + _SERVER_CONFIG, "env": remote_engine.env}
    with running_gateway(top / "gateway", **options) as gateway:
        yield gateway


class TestOnARemoteEngine(SandboxBehaviour):
    @pytest.fixture(scope="class")
    @classmethod
    def workspace(cls):
        return "bound"

    def test_an_archive_goes_in_and_comes_out_whole(self, new_session):
        """A bound workspace takes no uploads."""
        super().test_an_archive_goes_in_and_comes_out_whole(new_session())


def container_of(engine, session):
    label = {"label": f"callgate.session={session.id}"}
    (container,) = engine.client.containers.list(filters=label)
    return container


def volumes_of(engine, session):
    """By where they are mounted."""
    mounts = container_of(engine, session).attrs["Mounts"]
    return {each["Destination"]: each["Name"] for each in mounts if each["Type"] == "volume"}


def stop_sandbox(engine, session):
    stops = len(session.gateway.events(event="sandbox.stopped", session_id=session.id))
    container = container_of(engine, session)
    container.kill()
    eventually(
        lambda: session.gateway.events(event="sandbox.stopped", session_id=session.id)[stops:]
    )
    eventually(lambda: container not in engine.client.containers.list(all=True, sparse=True))


def test_a_bound_workspace_stays_in_step_at_both_of_its_paths(gateway, top):
    git(project := top / "project", "init", "-q")
    hand_over(project)
    session = open_session(gateway, workspace="project", profile="additional")
    assert output(session, "whoami; stat -c %U /workspace ~").split() == ["agent"] * 3
    write(project, {"a": "edited"})
    assert output(session, f"cat {project}/a {top}/library/c") == "edited3"
    output(session, f"echo new > {top}/library/new; echo x > x; git add x; git commit -qm Work")
    assert (top / "library/new").read_text() == "new\n"
    assert git(project, "log", "--format=%s") == "Work"
    session.end()


def test_the_next_session_inherits_the_copy_and_the_cache_but_not_the_home(gateway, remote_engine):
    first = open_session(gateway, workspace="inherited")
    inode = output(first, "touch ~/mine /var/cache/callgate/wheel; stat -c %i a")
    before = volumes_of(remote_engine, first)
    assert remote_engine.volumes()[before["/home/agent"]]["callgate.session"] == first.id
    ownerless = remote_engine.client.volumes.create(
        before["/home/agent"].replace("-home", "0-home")
    )
    for folder in gateway.state_dir.glob("sandboxes/*/idle-copies"):
        (folder / ".DS_Store").touch()
    first.end()
    assert ownerless.name not in remote_engine.volumes()
    second = open_session(gateway, workspace="inherited")
    assert output(second, "stat -c %i a; ls ~; ls /var/cache/callgate").split() == [inode, "wheel"]
    assert volumes_of(remote_engine, second)["/workspace"] == before["/workspace"]
    assert first.id not in str(remote_engine.volumes())
    second.end()


def test_a_copy_whose_volume_was_removed_or_emptied_deletes_nothing(gateway, top, remote_engine):
    session = open_session(gateway, workspace="pruned")
    output(session, "true")
    for empties in (False, True):
        tree = volumes_of(remote_engine, session)["/workspace"]
        stop_sandbox(remote_engine, session)
        if empties:
            remote_engine.on_its_host(tree, "find . -mindepth 1 -delete")
        else:
            remote_engine.client.api.remove_volume(tree)
        call = session.bash(f"cat a src/b; touch {empties}")
        assert (ran(call)["stdout"], changed(call)) == ("12", {str(empties): "added"})
        assert "The copy was made afresh" in ran(call)["content"]
    session.end()
    assert read(top / "pruned") == FILES | {"False": "", "True": ""}


def test_deny_rules_hold_for_names_in_the_home_and_the_rest_are_listed(gateway, remote_engine):
    session = open_session(gateway, "Read(~/.aws/**)", "Edit(~/.config/gh)", "Read(~/*.key)")
    output(session, "echo mine > ~/.vimrc; echo mine > ~/token")
    later = {"permissions": {"deny": ["Edit(~/.vimrc)", "Read(~/token)"]}}
    gateway.change_settings(later)
    try:
        tries = ("echo x > ~/.aws/config", "mv ~/.aws ~/b", "echo x > ~/.vimrc", "rm ~/token")
        attempts = "; ".join(f"! ({each}) 2>/dev/null || echo {each!r}" for each in tries)
        assert output(session, script(f"{attempts}; cat ~/.vimrc ~/token")) == "mine"
        boundary = session.get()["boundary"]
    finally:
        gateway.change_settings({})
    assert {"/home/agent/.aws", "/home/agent/token"} <= set(boundary["masked"])
    assert "/home/agent/.vimrc" in boundary["read_only"]
    (listed,) = (note for note in boundary["unenforced"] if "can ignore" in note)
    assert listed.endswith(": Read(~/*.key), Edit(~/.config/gh).")
    assert output(session, "cat ~/token") == "mine"
    session.end()


def test_a_mount_that_the_engine_cannot_see_is_refused(gateway, top, remote_engine):
    session = open_session(gateway, profile="unseen")
    for _ in ("the engine has nothing there", "it has a folder of its own"):
        reply = session.post("Bash", command="cat /mnt/data/d")
        assert f"sandbox.mounts: the engine cannot see {top}/data" in reply.text
        remote_engine.on_its_host(top / "data", "echo theirs > d")
    assert read(top / "data") == {"d": "ours"}
    session.end()


def test_a_mount_that_the_engine_does_see_works_with_its_masks(gateway, remote_engine):
    session = open_session(gateway, "Read(key)", workspace="mounting", profile="shared")
    assert output(session, script("touch vendor/x; cd vendor/data; cat key e; echo 6 > f")) == "5"
    assert (remote_engine.folder / "shared/data/f").read_text() == "6\n"
    session.end()
    write(remote_engine.folder, {"relayed/g": "7"})
    session = open_session(gateway, profile="relayed")
    assert output(session, "cat /mnt/data/g") == "7"
    assert not list(remote_engine.folder.glob("relayed/.callgate-*"))
    session.end()


def test_tools_reach_the_engine_again_after_their_volume_is_removed(gateway, remote_engine):
    session = open_session(gateway, profile="equipped")
    for _ in range(2):
        assert output(session, "bash -lc greet").startswith("/opt/callgate/packages-")
        assert "Read-only" in output(session, "mkdir /opt/callgate/new 2>&1 || true")
        tools = volumes_of(remote_engine, session)["/opt/callgate"]
        stop_sandbox(remote_engine, session)
        remote_engine.client.api.remove_volume(tools)
    session.end()


def test_a_stdio_server_runs(gateway):
    session = open_session(gateway)
    assert ran(session.call("mcp__own__who"))["content"] == "agent"
    session.end()


async def test_host_folders_are_used_only_if_the_engine_has_the_very_same_files(remote_engine):
    config = SandboxConfig(docker_host=remote_engine.host)
    async with open_docker(config, "probing") as backend:
        for name, expected in (("shared", False), ("relayed", True), ("unseen", True)):
            (storage := Storage(remote_engine.folder / name / "storage")).make()
            files = backend.own_files(storage, name)
            remote_engine.on_its_host(storage.ended_stages, "touch kept")
            await files.empty_folder(storage.ended_stages, config)
            assert files.uses_volumes is expected, name
            assert bool(remote_engine.on_its_host(storage.ended_stages, "ls")) is expected


def test_a_session_moves_between_host_folders_and_volumes_whole(tmp_path, remote_engine):
    home = "mkdir ~/d; echo mine > ~/d/note; ln ~/d/note ~/same; ln -s ../../workspace/a ~/link"

    def move(env):
        assert gateway.stop() == 0
        gateway.env = local | env
        gateway.start()

    with running_gateway(tmp_path) as gateway:
        local, session = gateway.env, open_session(gateway)
        output(session, f"echo 1 > a; {home}")
        assert list(gateway.state_dir.glob("sandboxes/*/homes/*/d/note"))
        move(remote_engine.env)
        said = output(session, "echo more >> ~/same; cat ~/d/note ~/link; echo 2 > a")
        assert said.split() == ["mine", "more", "1"]
        move({})
        assert output(session, "cat a; echo 3 > a") == "2"
        # The engine still has the copy in which `a` is 2.
        move(remote_engine.env)
        assert changed(call := session.bash("cat a")) == {}
        assert ran(call)["stdout"] == (gateway.workspace / "a").read_text() == "3\n"


def test_no_volume_outlasts_a_crash_the_pool_or_doctor(tmp_path, remote_engine):
    def spares():
        started = (each["session_id"] for each in gateway.events(event="sandbox.started"))
        return [each for each in started if each > first.id and each.startswith("ses_")]

    before = remote_engine.volumes().keys()
    options = {
        "config": f"sandbox.pool_size = 1\n{_SERVER_CONFIG}",
        "bind": False,
        "env": remote_engine.env,
    }
    with running_gateway(tmp_path, **options) as gateway:
        first = open_session(gateway)
        (spare,) = eventually(spares)
        second = open_session(gateway)
        assert second.id == spare
        output(second, "touch mine ~/mine")
        eventually(lambda: spares()[1:])
        gateway.kill()
        gateway.start()
        assert output(second, "ls; ls ~").split() == ["mine", "mine"]
        first.end()
        second.end()
        assert gateway.stop() == 0
        assert gateway.cli("doctor").returncode == 0
    assert remote_engine.volumes().keys() <= before
