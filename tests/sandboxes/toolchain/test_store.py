"""Installing, with the real py-rattler and a channel in a folder."""

import asyncio
import fcntl
import os
import socket
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from gateway.core.bounded import MB
from gateway.sandboxes.disk.measures import Amount, Space
from gateway.sandboxes.toolchain.store import Store
from gateway.sandboxes.toolchain.tools import Tool
from tests.sandboxes.egress.servers import Server
from tests.support.channels import PLACEHOLDER, make_channel

pytestmark = pytest.mark.slow

GREET = Tool("greet", ("greet",))
MACHINE = "x86_64"


@pytest.fixture
def channel(tmp_path):
    greet = {"bin/greet": f"echo {PLACEHOLDER}", "bin/.greet-post-link.sh": f"touch {tmp_path}/ran"}
    return make_channel(tmp_path / "channel", {"greet": greet, "libx": {"bin/python": ""}})


async def installed(store, tool=GREET):
    install = store.want(tool)
    await install.ended.wait()
    return install


async def test_gateways_share_one_whole_install_that_runs_no_script(tmp_path, channel):
    folder, name = tmp_path / "store", GREET.folder_name(channel, MACHINE)
    (left_by_a_crash := folder / "drafts" / name / "bin/half").mkdir(parents=True)
    installs = await asyncio.gather(*(installed(Store(folder, channel, MACHINE)) for _ in range(2)))
    assert [(each.ready, each.failure) for each in installs] == [(True, None)] * 2
    prefix = folder / "installed" / name
    assert f"echo /opt/callgate/{name}\n" in (prefix / "programs/greet").read_text()
    assert not (prefix / "programs/python").exists()
    assert not any(map(os.path.exists, (left_by_a_crash, prefix / "bin/half", tmp_path / "ran")))
    assert Store(folder, channel, MACHINE).want(GREET).ready


async def test_packages_are_for_the_engines_processor(tmp_path):
    channel = make_channel(tmp_path / "channel", {})
    for platform in ("linux-64", "linux-aarch64"):
        make_channel(tmp_path / "channel", {"greet": {"bin/greet": f"echo {platform}"}}, platform)
    assert (await installed(Store(tmp_path / "store", channel, "aarch64"))).ready
    prefix = tmp_path / "store/installed" / GREET.folder_name(channel, "aarch64")
    assert "linux-aarch64" in (prefix / "bin/greet").read_text()
    assert prefix.name != GREET.folder_name(channel, MACHINE)


async def test_a_failure_gives_its_reason_and_installs_nothing(tmp_path, channel):
    store, absent = Store(tmp_path / "store", channel, MACHINE), Tool("absent", ("absent",))
    install = await installed(store, absent)
    assert (install.ready, "absent" in install.failure) == (False, True)
    assert not list((tmp_path / "store/installed").iterdir())
    assert not store.want(absent).pending


@pytest.mark.extended
async def test_a_channel_that_does_not_answer_is_explained_without_its_password(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        channel = f"http://me:s3cret@127.0.0.1:{closed.getsockname()[1]}/channel"
        failure = (await installed(Store(tmp_path, channel, MACHINE))).failure
    assert failure.startswith("conda-forge cannot be read: Connection refused")
    assert "s3cret" not in failure


async def test_it_shows_another_gateways_progress_and_can_stop_waiting(tmp_path, channel):
    store = Store(tmp_path / "store", channel, MACHINE)
    store.mounts()
    with (tmp_path / f"store/drafts/{GREET.folder_name(channel, MACHINE)}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print("1 of 2 packages", file=lock, flush=True)
        install = store.want(GREET)
        while install.pending and install.progress != "1 of 2 packages":  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        assert install.pending
        await store.aclose()
    assert not (install.pending or install.ready)


async def test_a_package_that_does_not_match_its_hash_is_not_installed(tmp_path):
    for name in ("channel", "other"):
        make_channel(tmp_path / name, {"greet": {"bin/greet": f"echo {name}"}})
    [archive] = (tmp_path / "other/noarch").glob("*.bz2")
    archive.replace(tmp_path / "channel/noarch" / archive.name)
    with Server(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        install = await installed(
            Store(tmp_path / "store", server.url("127.0.0.1", "/channel"), MACHINE)
        )
    assert not install.ready
    assert "hash" in install.failure


def test_a_link_in_the_store_is_never_mounted(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/installed").symlink_to(tmp_path)
    with pytest.raises(OSError, match="is a symlink"):
        Store(tmp_path / "store", "none", MACHINE).mounts()


async def test_nothing_is_installed_on_a_disk_that_is_nearly_full(tmp_path, channel, monkeypatch):
    monkeypatch.setattr(Space, "at", lambda path: Space(Amount(100 * MB), Amount(100_000 * MB)))
    assert "nearly full" in (await installed(Store(tmp_path / "store", channel, MACHINE))).failure
