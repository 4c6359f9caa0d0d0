"""Two real managers under random concurrent work, on a backend that only keeps accounts."""

import asyncio
import json
import random
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock, create_autospec

import pytest
from structlog.testing import capture_logs

from gateway.core.errors import CallgateError, Unavailable
from gateway.core.operator_files import OperatorFiles
from gateway.sandboxes.backends.base import SESSION_LABEL, Container, Mount, User
from gateway.sandboxes.channel import wire
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.disk.measures import Amount, Usage
from gateway.sandboxes.manager import open_sandboxes
from gateway.sandboxes.mounts.base_mounts import BaseMounts
from gateway.sandboxes.mounts.tracker import MountSet
from gateway.sandboxes.sync.service import Copies
from tests.support.managers import Surroundings, new_session
from tests.support.memory.runner import CONFINED

MAX_LIVE = 3
WELCOME = {
    "protocol": 1,
    "runner_id": "run_" + "0" * 24,
    "landlock": True,
    "orphan_timeout_s": 900,
    "lost_mount": None,
}


class Link:
    """One gateway's stream to a runner that fences by epoch, and agrees to every request."""

    stderr = ""

    def __init__(self, box, *, expects_bundle):
        self.box, self.expects_bundle = box, expects_bundle
        self.decoder, self.replies, self.id = wire.Decoder(), asyncio.Queue(), None
        box.links.append(self)

    async def send(self, data):
        if self.expects_bundle:
            self.expects_bundle = False
            return
        box = self.box
        for kind, link, number, body in self.decoder.feed(data):
            self.id = link
            if kind == wire.HELLO and json.loads(body)["epoch"] >= box.epoch:
                if box.current:
                    box.current.say(wire.STALE, 0, {})
                box.epoch, box.current = json.loads(body)["epoch"], self
            reply = WELCOME if kind == wire.HELLO else CONFINED
            self.say(wire.MESSAGE if box.current is self else wire.STALE, number, reply)

    def say(self, kind, number, reply):
        self.replies.put_nowait(wire.encode(kind, self.id, number, wire.to_json(reply)))

    async def receive(self):
        return await self.replies.get()

    def close(self):
        self.replies.put_nowait(b"")


class Tracker:
    lost, missed = None, False
    base = BaseMounts(User(1, 1), (), (), ())

    def __init__(self, engine, rules):
        self.engine, self.rules, self.held, self.on_change = engine, rules, None, lambda: None
        engine.trackers.append(self)

    @property
    def unchanged(self):
        return self.held == self.engine.mounts

    async def mount_set(self):
        await self.engine.delay()
        return self.engine.mounts

    def hold(self, mount_set):
        self.held = mount_set

    def close(self):
        with suppress(ValueError):
            self.engine.trackers.remove(self)


class Engine:
    """The backend and the volumes. Every request takes a random time, and some fail."""

    keepers, change_storage = None, Mock()

    def __init__(self, chance):
        self.chance, self.boxes, self.trackers, self.failure_rate = chance, {}, [], 0.05
        self.created, self.handed_over = 0, set()
        self.change_files()
        self.copy_folders = SimpleNamespace(inheritable=chance.random() < 0.5)
        self.sessions_with_homes = AsyncMock(return_value=set())
        self.findings = AsyncMock(return_value=[])
        usage = AsyncMock(return_value=Usage(Amount(), Amount()))
        self.disk = SimpleNamespace(space=AsyncMock(return_value=None), usage=usage)
        self.prepare = self.delete_home = self.delete_workspace = self.delay
        self.provide_workspace = self.drop_empty_workspaces = self.tidy = self.delay

    @asynccontextmanager
    async def open(self, *_):
        yield self, self

    def reattaching(self, name):
        """A stream that ends stays ended."""

    async def delay(self, *_):
        for _ in range(self.chance.choice([0, 1, 3, 20])):
            await asyncio.sleep(0)

    async def provide(self, session, base, mounts, config):
        await self.delay()
        return mounts

    async def request(self, *_):
        await self.delay()
        if self.chance.random() < self.failure_rate:
            raise Unavailable("The engine is away.")

    def change_files(self):
        path = f"/workspace/{self.chance.random()}"
        masked = self.chance.choice([(), (path,)])
        secrets = frozenset(self.chance.choice([(), masked]))
        mounts = (Mount("/mask", path, read_only=True),)
        self.mounts = MountSet(mounts, masked, (), {}, (), (), secrets=secrets)
        for tracker in tuple(self.trackers):
            tracker.on_change()

    async def tracker(self, session, rules, config):
        await self.request()
        return Tracker(self, rules)

    async def create(self, spec):
        box = SimpleNamespace(labels=spec.labels, epoch=-1, current=None, links=[])
        self.boxes[spec.name] = box
        self.created += 1
        link = Link(box, expects_bundle=True)
        await self.request()
        return link

    async def attach(self, name):
        await self.request()
        if name not in self.boxes:
            raise Unavailable("The container is gone.")
        return Link(self.boxes[name], expects_bundle=False)

    async def remove(self, name):
        await self.request()
        self.kill(name)

    def kill(self, name):
        if box := self.boxes.pop(name, None):
            for link in box.links:
                link.close()

    async def list(self, session_id=None):
        found = [
            Container(name, box.labels, running=True)
            for name, box in reversed(self.boxes.items())
            if session_id in (None, box.labels[SESSION_LABEL])
        ]
        await self.request()
        return found


async def _act(engine, managers, sessions, owners, epoch):
    chance = engine.chance
    session, manager = chance.choice(sessions), chance.choice(managers)
    owner = owners.setdefault(session.id, manager)
    match chance.choice([*["call"] * 6, "files", "kill", "rules", "end", "take", "sweep", "pool"]):
        case "call":
            async with owner.use(session) as runner:
                await engine.delay()
                await runner.interrupt("att")
        case "files":
            engine.change_files()
        case "kill":
            engine.kill(chance.choice([*engine.boxes, None]))
        case "rules":
            owner._rules.rules = Surroundings().rules
            await owner.refresh_all()
        case "end":
            sessions[sessions.index(session)] = new_session()
            await owner.release(session)
        case "take":
            owners[session.id] = manager
            engine.handed_over.add(session.id)
            abandon = [] if manager is owner else [owner.abandon(session.id)]
            await asyncio.gather(manager.adopt(session, epoch), *abandon)
        case "sweep":
            owned = {each.id: each for each in sessions if owners.get(each.id) is manager}
            await manager.sweep(owned, AsyncMock(return_value=()))
        case "pool":
            taken = manager.take_session(new_session(), fresh_workspace=True)
            await manager.release(taken)


@pytest.mark.parametrize("seed", range(10))
async def test_no_race_makes_an_illegal_transition_or_leaks(tmp_path, monkeypatch, seed):
    engine, owners = Engine(random.Random(seed)), {}
    copies = create_autospec(Copies, instance=True)
    copies.of.return_value, copies.provide.side_effect = None, engine.request
    monkeypatch.setattr("gateway.sandboxes.launcher.Copies", lambda *_: copies)
    sessions = [new_session() for _ in range(4)]
    config = SandboxConfig(max_live=MAX_LIVE, pool_size=seed % 2, mask_grace_s=0)
    crashes = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: crashes.append(context))

    def replica(name):
        files, around = (
            OperatorFiles(state_dir=tmp_path / name, config_file=tmp_path / "none.toml"),
            Surroundings(),
        )
        return open_sandboxes(config, files, "gw", around, around, open_backend=engine.open)

    with capture_logs() as logs:
        async with AsyncExitStack() as stack:
            managers = [await stack.enter_async_context(replica(name)) for name in "ab"]
            tasks = []
            for epoch in range(1, 300):
                tasks.append(asyncio.create_task(_act(engine, managers, sessions, owners, epoch)))
                await engine.delay()
            for outcome in await asyncio.gather(*tasks, return_exceptions=True):
                assert outcome is None or isinstance(outcome, CallgateError), outcome
            engine.failure_rate = 0
    assert not crashes
    assert [each for each in logs if each["event"] == "sandbox.task_failed"] == []
    assert engine.created > 5
    assert engine.trackers == []
    # Only a takeover leaves a container behind, for the session's next owner or a sweep.
    assert {box.labels[SESSION_LABEL] for box in engine.boxes.values()} <= engine.handed_over
    for manager in managers:
        assert (manager._states.free_slots, manager._states._containers) == (MAX_LIVE, {})
