"""A folder watch that only listens must know what a new scan would find."""

import asyncio
import os
import random
import shutil
from contextlib import aclosing, suppress
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from gateway.core.errors import Unavailable
from gateway.policy.rules.paths import read_globs
from gateway.sandboxes.launcher import RunningSandbox
from gateway.sandboxes.mounts.base_mounts import BaseMounts, Root
from gateway.sandboxes.mounts.folder_watch import FolderWatches
from gateway.sandboxes.mounts.rules import MountRule
from gateway.sandboxes.mounts.tracker import HostMountTracker
from gateway.sandboxes.session_sandbox import SessionSandbox
from gateway.sandboxes.state import SandboxStates, StateEvent
from tests.support.floods import FLOOD, OVERFLOW, stir
from tests.support.watchers import watch_through_the_library

PLAIN = ("a", "b", "c")
NAMES = (*PLAIN, "vault", ".env", "k.pem", "uv.lock")
RULES = {".env": True, "**/*.pem": True, "vault/**": True, "/b/uv.lock": False}
MOUNT_RULES = tuple(
    MountRule(glob.restricting(rule, ()), hides)
    for rule, hides in RULES.items()
    for glob in read_globs(rule, restricts=True)
)


def _watches(memory):
    return aclosing(FolderWatches(lambda _: memory))


def _root(folder, mount_rules=MOUNT_RULES):
    return Root(folder, folder.stat().st_ino, "/workspace", False, mount_rules)


def _tracker(watches, folder, mount_rules=MOUNT_RULES):
    base = BaseMounts(None, (_root(folder, mount_rules),), (), ())
    return HostMountTracker(base, object(), watches, SimpleNamespace(mask=lambda **_: "/mask"))


async def _held_tracker(watches, folder, mount_rules=MOUNT_RULES):
    tracker = _tracker(watches, folder, mount_rules)
    tracker.hold(await tracker.mount_set())
    return tracker


@pytest.fixture
async def watches(tmp_path):
    async with _watches(tmp_path / "links") as watches:
        yield watches


@pytest.fixture
def folders(tmp_path):
    both = tmp_path / "busy", tmp_path / "quiet"
    for folder in both:
        (folder / "a").mkdir(parents=True)
        (folder / "a/k.pem").touch()
    return both


async def _masks(watches, folder):
    watch = watches.of(_root(folder))
    watches.drain()
    await watch.settle()
    return watch.plan.masks


def _change(folder, chance, hard_links):
    existing = sorted(folder.rglob("*"))
    place = chance.choice([folder, *filter(os.path.isdir, existing)])
    # Nothing inside a masked folder is watched, so a new hard link to a file there goes unheard.
    new_folder = place / chance.choice(PLAIN if hard_links else NAMES)
    new = place / chance.choice(NAMES)
    old = chance.choice(existing or [new])
    steps = [
        new_folder.mkdir,
        new.touch,
        new.touch,
        lambda: old.replace(new_folder if old.is_dir() else new),
        lambda: new.hardlink_to(old) if hard_links else new_folder.mkdir(),
        lambda: shutil.rmtree(old) if old.is_dir() else old.unlink(),
    ]
    with suppress(OSError):
        chance.choice(steps)()


@pytest.mark.parametrize("hard_links", [False, True])
@pytest.mark.parametrize("seed", range(3))
async def test_listening_agrees_with_scanning_after_any_changes(tmp_path, seed, hard_links):
    folder, chance, most = tmp_path / "work", random.Random(seed), 0
    folder.mkdir()
    async with _watches(tmp_path / "links") as listening, _watches(tmp_path / "links") as scanning:
        for _ in range(60):
            for _ in range(chance.randint(1, 4)):
                _change(folder, chance, hard_links)
            heard = await _masks(listening, folder)
            assert heard == await _masks(scanning, folder)
            await scanning.close_under(folder)
            most = max(most, len(heard))
    assert most > 1


@pytest.mark.parametrize("cookies", [False, pytest.param(True, marks=pytest.mark.extended)])
async def test_so_does_listening_as_on_macos(tmp_path, monkeypatch, cookies):
    watch_through_the_library(monkeypatch, cookies=cookies)
    await test_listening_agrees_with_scanning_after_any_changes(tmp_path, 0, hard_links=True)


async def test_late_events_tell_of_a_replaced_mask_with_no_call(tmp_path, folders, monkeypatch):
    watch_through_the_library(monkeypatch, cookies=False)
    async with _watches(tmp_path / "links") as watches:
        tracker, changed = await _held_tracker(watches, folders[0]), asyncio.Event()
        tracker.on_change = changed.set
        _save_by_rename(folders[0] / "a/k.pem")
        await asyncio.wait_for(changed.wait(), 30)
        assert tracker.lost == "/workspace/a/k.pem"


@pytest.mark.linux
async def test_ordinary_files_cause_no_scan(tmp_path):
    (tmp_path / "src").mkdir()
    async with _watches(tmp_path / "links") as watches:
        await _masks(watches, tmp_path)
        watch = watches.of(_root(tmp_path))
        (tmp_path / "src/main.py").write_text("")
        watches.drain()
        assert watch.settled
        (tmp_path / "src/.env").write_text("")
        watches.drain()
        assert not watch.settled


async def test_a_scan_that_fails_with_no_message_fails_closed(watches, folders, monkeypatch):
    monkeypatch.setattr("gateway.sandboxes.mounts.tree.Tree.scan", Mock(side_effect=MemoryError))
    with pytest.raises(Unavailable, match="MemoryError"):
        await _tracker(watches, folders[0]).mount_set()


@pytest.mark.linux
async def test_a_flood_is_muted_before_it_costs_another_folder_its_events(watches, folders):
    busy, quiet = [await _held_tracker(watches, folder) for folder in folders]
    for events in (FLOOD, OVERFLOW):
        stir(folders[0], events)
        assert quiet.unchanged
    assert (busy.missed, quiet.missed) == (True, False)


@pytest.mark.linux
async def test_a_flooded_folder_is_scanned_and_then_watched_again(watches, folders):
    tracker = await _held_tracker(watches, folders[0])
    stir(folders[0], FLOOD)
    watches.drain()
    for name in ("unheard.pem", "heard.pem"):
        (folders[0] / name).touch()
        assert not tracker.unchanged
        tracker.hold(mount_set := await tracker.mount_set())
        assert f"/workspace/{name}" in mount_set.masked
        assert tracker.unchanged
    assert tracker.lost is None


def _save_by_rename(path):
    path.with_name("new").touch()
    path.with_name("new").replace(path)


def _save_anew(path):
    """Most file systems give the new file the old one's inode number."""
    before = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == before:
        path.unlink()
        path.touch()


@pytest.mark.parametrize("save", [_save_by_rename, _save_anew])
@pytest.mark.parametrize("events", [FLOOD, OVERFLOW])
@pytest.mark.linux
async def test_after_missed_events_only_a_replaced_path_is_lost(watches, folders, events, save):
    busy, quiet = [await _held_tracker(watches, folder) for folder in folders]
    stir(folders[0] / "a", events)
    watches.drain()
    save(folders[0] / "a/k.pem")
    for tracker in (busy, quiet):
        await tracker.mount_set()
    assert (busy.lost, quiet.lost) == ("/workspace/a/k.pem", None)


@pytest.mark.linux
async def test_mounts_that_are_held_while_a_folder_is_muted_are_in_doubt(watches, folders):
    tracker = await _held_tracker(watches, folders[0])
    mount_set = await tracker.mount_set()
    stir(folders[0], FLOOD)
    watches.drain()
    starting = _tracker(watches, folders[0])
    starting.hold(mount_set)
    assert starting.missed
    assert not (await _held_tracker(watches, folders[0])).missed


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.linux
async def test_a_change_of_rules_hides_no_replacement_in_a_muted_folder(watches, folders, replaced):
    old = await _held_tracker(watches, folders[0])
    new = _tracker(watches, folders[0], MOUNT_RULES[::-1])
    states = SandboxStates("replica", 1, lambda session_id: False)
    record = states.open("ses")
    container = states.begin_start(record, "sandbox")
    states.report(container, StateEvent.SUCCEED)
    runner = AsyncMock(ended=None, report_end_to=Mock())
    running = RunningSandbox(container, runner, old, await old.mount_set(), None)
    launcher = Mock(
        start=AsyncMock(return_value=running),
        tracker=AsyncMock(return_value=new),
        remove=AsyncMock(),
        spawn=asyncio.create_task,
        copies=Mock(connect=Mock(return_value=AsyncMock())),
    )
    sandbox = SessionSandbox(Mock(), record, states, launcher)
    await sandbox.ensure(old.rules)
    stir(folders[0] / "a", FLOOD)
    watches.drain()
    if replaced:
        _save_by_rename(folders[0] / "a/k.pem")
    await sandbox.refresh(new.rules)
    assert (sandbox.running is None) == replaced
