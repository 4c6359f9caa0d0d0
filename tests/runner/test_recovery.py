import asyncio

import pytest

from gateway.core.errors import OutcomeUnknown, Unavailable
from gateway.sandboxes.channel import rejoin_runner, wire
from tests.support.runner import ignore, started_box

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def begin(box, command):
    """An attempt that has started, and the task that waits for it."""
    attempt = box.attempt("Bash", {"command": f"echo begun; {command}"})
    begun = asyncio.Event()
    task = asyncio.create_task(box.runner.run(attempt, lambda *_: begun.set()))
    await begun.wait()
    return attempt, task


async def test_an_attempt_runs_once_and_its_result_is_kept_until_acknowledged(box):
    attempt = box.attempt("Bash", {"command": "echo x >> once; cd /tmp"})
    outcome = await box.runner.run(attempt, ignore)
    assert await box.runner.collect(attempt.id, ignore) == outcome
    box.runner.acknowledge(attempt.id)
    with pytest.raises(OutcomeUnknown):
        await box.runner.collect(attempt.id, ignore)
    with pytest.raises(OutcomeUnknown):
        await box.runner.run(attempt, ignore)
    assert (box.workspace / "once").read_text() == "x\n"


async def test_an_attempt_reported_unseen_can_never_run(box):
    attempt = box.attempt("Bash", {"command": "touch late"})
    assert await box.runner.collect(attempt.id, ignore) is None
    with pytest.raises(Unavailable):
        await box.runner.run(attempt, ignore)
    assert await box.runner.collect(attempt.id, ignore) is None
    assert not (box.workspace / "late").exists()


async def test_an_interrupt_that_overtakes_its_attempt_still_stops_it(box):
    attempt = box.attempt("Write", {"file_path": "overtaken", "content": "x"})
    await box.runner.interrupt(attempt.id)
    assert (await box.run(attempt)).end == "interrupted"
    assert not (box.workspace / "overtaken").exists()


async def test_a_new_gateway_collects_what_one_that_died_mid_frame_left(box):
    runner_id = box.runner.runner_id
    attempt, task = await begin(box, "until [ -e go ]; do sleep 0.01; done; echo ended")
    task.cancel()
    await box.runner.aclose()
    dying = await box.attach()
    await dying.send(wire.encode(wire.MESSAGE, 7, 1, b"x" * 1000)[:500])
    dying.close()
    await box.rejoin(runner_id=runner_id)
    collecting = asyncio.create_task(box.runner.collect(attempt.id, ignore))
    await box.bash("touch go")
    assert (await collecting).result.stdout == "begun\nended\n"


async def test_only_the_newest_epoch_is_served(box):
    first = await box.rejoin(epoch=5)
    with pytest.raises(OutcomeUnknown, match="Another gateway"):
        await rejoin_runner(await box.attach(), epoch=4)
    assert (await box.bash("echo served")).stdout == "served\n"
    await box.rejoin(epoch=6)
    with pytest.raises((Unavailable, OutcomeUnknown)):
        await first.run(box.attempt("Bash", {"command": "touch stale"}), ignore)
    assert first.ended.cause == "superseded"
    assert (await box.bash("ls stale")).is_error


async def test_a_gateway_that_was_replaced_during_an_outage_does_not_resume(tmp_path):
    back, endings = asyncio.Event(), asyncio.Queue()

    async def reattach():
        await back.wait()
        return await box.attach()

    async with started_box(tmp_path, reattach=reattach, on_end=endings.put_nowait) as box:
        first = box.runner
        box.transport.close()
        await box.rejoin(epoch=1)
        back.set()
        assert (await endings.get()).cause == "superseded"
        await first.aclose()
        assert (await box.bash("echo served")).stdout == "served\n"


async def test_stopping_on_purpose_interrupts_with_the_reason(box):
    _, task = await begin(box, "sleep 500")
    await box.runner.stop("The rules changed.")
    outcome = await task
    assert (outcome.end, outcome.result.stdout) == ("interrupted", "begun\n")
    assert outcome.result.content.endswith("The rules changed.")
    with pytest.raises(Unavailable):
        await box.bash("true")


async def test_a_lost_container_leaves_the_outcome_unknown(tmp_path):
    endings = asyncio.Queue()
    async with started_box(tmp_path, on_end=endings.put_nowait) as box:
        _, task = await begin(box, "sleep 500")
        await asyncio.to_thread(box.api.kill, box.container)
        with pytest.raises(OutcomeUnknown):
            await task
        assert (await endings.get()).cause == "lost"


async def test_a_lost_mask_stops_everything_and_leaks_nothing(tmp_path):
    workspace, mask = tmp_path / "workspace", tmp_path / "mask"
    workspace.mkdir()
    mask.touch()
    (workspace / "my .env").write_text("old secret")
    endings = asyncio.Queue()
    async with started_box(
        workspace,
        binds=[f"{mask}:/workspace/my .env:ro"],
        setup={"watched_mounts": ["/workspace/my .env"]},
        on_end=endings.put_nowait,
    ) as box:
        _, task = await begin(box, "while :; do cat 'my .env'; done")
        (workspace / "saved").write_text("new secret")
        (workspace / "saved").rename(workspace / "my .env")
        outcome = await task
        assert outcome.end == "interrupted" and "secret" not in outcome.result.content
        ending = await endings.get()
        assert ending.cause == "mount_lost" and "my .env" in ending.detail
        await box.runner.aclose()
        assert (await box.rejoin()).ended.cause == "mount_lost"


async def test_a_runner_stays_for_a_quiet_gateway_and_ends_without_one(tmp_path):
    async with started_box(tmp_path, setup={"orphan_timeout_s": 1}) as box:
        await asyncio.sleep(1.3)
        assert (await box.bash("echo here")).stdout == "here\n"
        await box.runner.aclose()
        assert (await asyncio.to_thread(box.api.wait, box.container, 30))["StatusCode"] == 0
