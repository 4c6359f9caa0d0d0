"""What replicas need of every backend. A module that imports these supplies `replicas`."""

import asyncio

import pytest

from gateway.core.errors import CallgateError, Unavailable
from tests.support.managers import bash, bash_attempt, ignore, new_session


async def marked(manager, session):
    """/tmp lasts only as long as the container, and the home as long as the session."""
    await bash(manager, session, "echo box > /tmp/mark; echo home > ~/mark; echo files > mark")


async def marks(manager, session):
    return (await bash(manager, session, "cat /tmp/mark ~/mark mark")).stdout.split()


class TestReplicas:
    async def test_a_takeover_collects_the_running_call_and_cuts_off_the_old_owner(self, replicas):
        old, new, session = await replicas.start("a"), await replicas.start("b"), new_session()
        await marked(old, session)
        attempt = bash_attempt("echo begun; until [ -e go ]; do sleep 0.02; done; echo ended")
        begun = asyncio.Event()
        async with old.use(session) as stale:
            running = asyncio.create_task(stale.run(attempt, lambda *_: begun.set()))
            await begun.wait()
            await new.adopt(session, epoch=2)
            with pytest.raises(CallgateError):
                await stale.run(bash_attempt("touch stale"), ignore)
            with pytest.raises(CallgateError):
                await running
        with pytest.raises(Unavailable, match="taken over"):
            await bash(old, session, "touch stale")
        await old.aclose()

        assert (await bash(new, session, "touch go; ls")).stdout.split() == ["go", "mark"]
        async with new.rejoin(session, stale.runner_id) as sandbox:
            outcome = await sandbox.collect(attempt.id, ignore)
        assert outcome.result.stdout == "begun\nended\n"
        assert await marks(new, session) == ["box", "home", "files"]

    async def test_an_older_lease_cannot_take_the_sandbox_back(self, replicas):
        old, new, session = await replicas.start("a"), await replicas.start("b"), new_session()
        await new.adopt(session, epoch=3)
        await marked(new, session)
        await old.adopt(session, epoch=2)
        with pytest.raises(Unavailable, match="taken over"):
            await bash(old, session, "true")
        assert await marks(new, session) == ["box", "home", "files"]

    async def test_an_abandoned_sandbox_is_there_for_the_next_owner(self, replicas):
        manager, session = await replicas.start("a"), new_session()
        await marked(manager, session)
        await manager.abandon(session.id)
        with pytest.raises(Unavailable, match="taken over"):
            await bash(manager, session, "true")
        await manager.adopt(session, epoch=2)
        assert await marks(manager, session) == ["box", "home", "files"]

    async def test_a_replica_whose_lease_lapsed_starts_and_removes_nothing(self, replicas):
        lapsed = set()
        old, session = await replicas.start("a", lapsed.__contains__), new_session()
        await marked(old, session)
        lapsed.add(session.id)
        with pytest.raises(Unavailable, match="taken over"):
            await bash(old, session, "true")
        await old.aclose()
        new = await replicas.start("b")
        await new.adopt(session, epoch=2)
        assert await marks(new, session) == ["box", "home", "files"]

    async def test_a_sweep_removes_only_what_ended_sessions_left(self, replicas):
        busy, sweeper = await replicas.start("a", pool_size=1), await replicas.start("b")
        live, gone, template = new_session(), new_session(), new_session()
        await bash(busy, live, "touch /tmp/mark ~/mark")
        await marked(busy, gone)
        # Nothing here lands a copy's changes.
        mark = busy.change_storage.base_of(gone.workspace) / "mark"
        await asyncio.to_thread(busy.keepers.of(gone.workspace).run, mark.write_text, "files")
        await busy.abandon(gone.id)
        busy.take_session(template, fresh_workspace=True)
        [spare] = busy._pool.spares
        await marked(busy, spare)

        async def ended(session_ids):
            return set(session_ids) - {live.id}

        await sweeper.sweep({}, ended)

        assert (await bash(busy, live, "ls /tmp/mark ~/mark && touch new")).exit_code == 0
        assert await marks(busy, spare) == ["box", "home", "files"]
        await sweeper.adopt(gone, epoch=2)
        assert await marks(sweeper, gone) == ["files"]
