"""The shadow's process. It has its own OPA, and reaches no database, sandbox or hook.

Whatever a policy does here, it holds neither the gateway's interpreter lock nor its OPA.
"""

import asyncio
import logging
import os
import sys
import time
from contextlib import AsyncExitStack, suppress

import structlog
import uvloop

from gateway.calls.history.candidate import Candidate, CandidateLabels, open_candidate
from gateway.calls.shadow.config import already_in_force
from gateway.calls.shadow.messages import Answers, Batch, Start, State, encode, receive
from gateway.core.errors import CallgateError, Unavailable
from gateway.core.operator_files import OperatorFiles
from gateway.host.system import lower_priority
from gateway.policy.opa.sources import stamp
from gateway.policy.settings.files import stamp_settings

# A quarter of a core that a call wants too. With less, it could not keep up on a loaded machine.
_NICENESS = 5
_POLL_S = 0.25
_CHECK_S = 1
_RETRY_S = 5
# After this long it answers for what it has judged, so that the gateway sees it is alive.
_ANSWER_WITHIN_S = 2
_NO_LABELS = CandidateLabels()


def _send(message: State | Answers) -> None:
    sys.stdout.buffer.write(encode(message))
    sys.stdout.buffer.flush()


def _stamps(files: OperatorFiles) -> object:
    return stamp_settings(files), files.policies and stamp(files.policies)


async def _open_once_valid(stack: AsyncExitStack, start: Start) -> Candidate:
    while True:
        seen = _stamps(start.files)
        try:
            return await stack.enter_async_context(open_candidate(start.files, start.opa))
        except CallgateError as error:
            _send(State(problems=("; ".join(error.detail.splitlines()),)))
            if isinstance(error, Unavailable):
                await asyncio.sleep(_RETRY_S)
                continue
        while _stamps(start.files) == seen:  # noqa: ASYNC110 (files have no event to wait for)
            await asyncio.sleep(_POLL_S)


async def _report_state(candidate: Candidate) -> None:
    policy, told, changed = candidate.policy, None, asyncio.Event()
    in_force = list(already_in_force(policy.settings_cache.settings.files))

    async def hasten() -> None:
        changed.set()

    policy.on_change(hasten)
    while True:
        changed.clear()
        findings = await policy.findings()
        refused = policy.refused_edits
        failures = [each.message for each in findings if each.level == "failure"]
        warnings = [each.message for each in findings if each.level == "warning"]
        others = (*in_force, *(each for each in warnings if each not in refused))
        if (state := State(policy.revision, (*failures, *refused), others)) != told:
            _send(told := state)
        with suppress(TimeoutError):
            await asyncio.wait_for(changed.wait(), _CHECK_S)


async def _answer(candidate: Candidate, batch: Batch, last_digest: str | None) -> Answers:
    await candidate.prepare(batch.judgements)
    policy, deadline = candidate.policy, time.monotonic() + _ANSWER_WITHIN_S
    digest, comparisons, changed = policy.revision, [], dict[str, CandidateLabels]()
    sources = None if digest == last_digest else policy.operators_sources()
    for judgement in batch.judgements:
        session_id = judgement.session.id
        before = changed.get(session_id) or batch.labels.get(session_id, _NO_LABELS)
        comparison, after = await candidate.compare(judgement, before)
        if policy.revision != digest:
            break
        comparisons.append(comparison)
        if after is not before:
            changed[session_id] = after
        if time.monotonic() > deadline:
            break
    return Answers(digest, sources, comparisons, changed)


async def _serve(start: Start, batches: asyncio.Queue[Batch]) -> None:
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        candidate, digest = await _open_once_valid(stack, start), None
        tasks.create_task(_report_state(candidate))
        while True:
            _send(answers := await _answer(candidate, await batches.get(), digest))
            digest = answers.digest


async def _main() -> None:
    """Ends when stdin closes, which the kernel sees to however the gateway dies."""
    reader, batches = asyncio.StreamReader(), asyncio.Queue[Batch]()
    protocol = asyncio.StreamReaderProtocol(reader)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_serve(await receive(reader), batches))
            while True:
                batches.put_nowait(await receive(reader))
    except* (EOFError, BrokenPipeError):
        pass


if __name__ == "__main__":
    # Stdout carries the answers. The gateway logs what `State` tells it.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    logging.disable()
    lower_priority(_NICENESS)
    uvloop.run(_main())
    # The gateway is waiting, and nothing is left that the interpreter's slow teardown would free.
    os._exit(0)
