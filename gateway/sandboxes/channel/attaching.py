"""Attaches to a runner: one that has just started, or one that another gateway left."""

import asyncio
from collections.abc import Callable

from gateway.core.errors import CallgateError, OutcomeUnknown, Unavailable
from gateway.sandboxes.channel import replies
from gateway.sandboxes.channel.bundle import runner_bundle
from gateway.sandboxes.channel.connection import (
    Channel,
    Disconnect,
    Reattach,
    Transport,
)
from gateway.sandboxes.channel.runner import Runner
from gateway.sandboxes.channel.setup import RunnerSetup
from gateway.sandboxes.channel.streams import StreamHandler


async def start_runner(
    transport: Transport,
    setup: RunnerSetup,
    *,
    epoch: int = 0,
    on_stream: StreamHandler | None = None,
    on_end: Callable[[Disconnect], None] | None = None,
    reattach: Reattach | None = None,
    vet: Callable[[replies.Checkup], None] = lambda checkup: None,
    timeout_s: float = 30,
) -> Runner:
    """Sends the runner's code to a container that has just started `RUNNER_COMMAND`.

    `vet` may refuse the sandbox by raising. The runner is then left unconfigured, so no gateway
    rejoins it. On failure it closes the transport and raises Unavailable.
    """
    connection = None
    try:
        bundled = runner_bundle.cache_info().currsize
        bundle = runner_bundle() if bundled else await asyncio.to_thread(runner_bundle)
        connection = Channel(transport, on_stream, bundle, reattach)
        runner = Runner(connection, await _greet(connection, epoch, timeout_s))
        runner.checkup = await connection.ask(setup.as_checkup(), replies.Checkup, timeout_s)
        vet(runner.checkup)
        await runner.configure(setup)
    except BaseException as error:
        transport.close()
        if connection:
            connection.close("lost", "The sandbox did not start.")
        if isinstance(error, CallgateError):
            raise Unavailable(f"The sandbox did not start. {error.detail}") from None
        raise
    if on_end:
        runner.report_end_to(on_end)
    return runner


async def rejoin_runner(
    transport: Transport,
    *,
    runner_id: str | None = None,
    epoch: int = 0,
    on_stream: StreamHandler | None = None,
    on_end: Callable[[Disconnect], None] | None = None,
    reattach: Reattach | None = None,
    timeout_s: float = 10,
) -> Runner:
    """Takes over a runner that an earlier gateway started, unless that one's epoch was higher.

    On failure it closes the transport and raises OutcomeUnknown, which is a TakenOver if the
    epoch was too low.
    """
    connection = Channel(transport, on_stream, reattach=reattach)
    try:
        welcome = await _greet(connection, epoch, timeout_s)
        if welcome.orphan_timeout_s is None or runner_id not in (None, welcome.runner_id):
            raise OutcomeUnknown("The sandbox's runner is not the one that was left there.")
    except BaseException as error:
        connection.close("lost", "The sandbox could not be rejoined.")
        if isinstance(error, Unavailable):
            raise OutcomeUnknown(error.detail) from None
        raise
    runner = Runner(connection, welcome)
    runner.keep_alive(welcome.orphan_timeout_s)
    if welcome.lost_mount:
        connection.lose_mount(welcome.lost_mount)
    if on_end:
        runner.report_end_to(on_end)
    return runner


async def _greet(connection: Channel, epoch: int, timeout_s: float) -> replies.Welcome:
    hello = {"op": "hello", "epoch": epoch, "resumes": connection.resumable}
    welcome = await connection.ask(hello, replies.Welcome, timeout_s)
    if not welcome.resumes:
        connection.never_resume()
    return welcome
