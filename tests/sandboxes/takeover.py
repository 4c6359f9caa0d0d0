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


async def refuses(manager, session):
    with pytest.raises(Unavailable, match="taken over"):
        await bash(manager, session, "touch stale")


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
        await refuses(old, session)
        await old.aclose()

        assert (await bash(new, session, "touch go; ls")).stdout.split() == ["go", "mark"]
        async with new.rejoin(session, stale.runner_id) as sandbox:
            outcome = await sandbox.collect(attempt.id, ignore)
        assert outcome.result.stdout == "begun\nended\n"
        assert await marks(new, session) == ["box", "home", "files"]

    async def test_a_sandbox_outlasts_an_older_lease_an_abandonment_and_a_lapse(self, replicas):
        lapsed, session = set(), new_session()
        owner, other = await replicas.start("a", lapsed.__contains__), await replicas.start("b")
        await owner.adopt(session, epoch=3)
        await marked(owner, session)

        await other.adopt(session, epoch=2)
        await refuses(other, session)
        assert await marks(owner, session) == ["box", "home", "files"]

        await owner.abandon(session.id)
        await refuses(owner, session)
        await owner.adopt(session, epoch=4)
        assert await marks(owner, session) == ["box", "home", "files"]

        lapsed.add(session.id)
        await refuses(owner, session)
        await owner.aclose()
        await other.adopt(session, epoch=5)
        assert await marks(other, session) == ["box", "home", "files"]

    async def test_a_sweep_removes_only_what_ended_sessions_left(self, replicas):
        busy, sweeper = await replicas.start("a", pool_size=1), await replicas.start("b")
        live, gone, template = new_session(), new_session(), new_session()
        await asyncio.gather(bash(busy, live, "touch /tmp/mark ~/mark"), marked(busy, gone))
        busy.take_session(template, fresh_workspace=True)
        # Nothing here lands a copy's changes.
        mark = busy.change_storage.base_of(gone.workspace) / "mark"
        await asyncio.to_thread(busy.keepers.of(gone.workspace).run, mark.write_text, "files")
        await busy.abandon(gone.id)
        [spare] = busy._pool.spares
        await marked(busy, spare)

        async def ended(session_ids):
            return set(session_ids) - {live.id}

        await sweeper.sweep({}, ended)

        assert (await bash(busy, live, "ls /tmp/mark ~/mark && touch new")).exit_code == 0
        assert await marks(busy, spare) == ["box", "home", "files"]
        await sweeper.adopt(gone, epoch=2)
        assert await marks(sweeper, gone) == ["files"]
