"""The task behind each open call, which outlives the request that sent it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

from gateway.calls.open_calls import OpenCalls
from gateway.calls.pipeline import CallPipeline
from gateway.calls.pipeline_deps import PipelineDeps
from gateway.calls.record import CallRecord
from gateway.core.calls import Call, CallStatus
from gateway.core.decisions import Stage
from gateway.core.sessions import Session

# Told of each ended call, with its stages' times and its sender's `traceparent`.
EndListener = Callable[[Call, Mapping[Stage, tuple[int, int]], str | None], None]
_INTERRUPT_GRACE_S = 5
_SETTLE_POLL_S = 0.1


class Supervisor:
    def __init__(self, deps: PipelineDeps, on_end: EndListener) -> None:
        self.draining = False
        self.open_calls = OpenCalls()
        self._deps = deps
        self._on_end = on_end
        self._tasks: dict[CallPipeline, asyncio.Task[None]] = {}
        self._by_id: dict[str, CallPipeline] = {}
        self._by_session: defaultdict[str, set[CallPipeline]] = defaultdict(set)

    def accept(
        self, record: CallRecord, session: Session, traceparent: str | None
    ) -> asyncio.Task[CallPipeline | CallRecord]:
        """Stores a new call and starts it, or gives the earlier call that holds its key.

        It counts as open from this instant, so that the next sender's check sees it.
        """
        release = self.open_calls.add(record)

        async def accept() -> CallPipeline | CallRecord:
            try:
                return await self._accept(record, session, traceparent)
            finally:
                release()

        return asyncio.create_task(accept())

    async def _accept(
        self, record: CallRecord, session: Session, traceparent: str | None
    ) -> CallPipeline | CallRecord:
        pipeline = CallPipeline(self._deps, record)
        if earlier := await pipeline.claim(session):
            return earlier
        # Recovery looks for open calls at any time, and may have found this one first.
        if recovered := self._by_id.get(record.id):
            pipeline.close()
            return recovered
        return self._spawn(pipeline, traceparent)

    def start(self, record: CallRecord) -> None:
        """For a call that is in the ledger already."""
        self._spawn(CallPipeline(self._deps, record), None)

    def start_missing(self, records: Iterable[CallRecord]) -> None:
        for record in records:
            pipeline = self._by_id.get(record.id)
            if not self.draining and (pipeline is None or pipeline.record.attempt < record.attempt):
                self.start(record)

    def find(self, call_id: str) -> CallPipeline | None:
        return self._by_id.get(call_id)

    def in_session(self, session_id: str) -> Collection[CallPipeline]:
        return self._by_session.get(session_id, ())

    async def until_ended(self, pipelines: Iterable[CallPipeline], timeout_s: float) -> None:
        if tasks := [self._tasks[pipeline] for pipeline in pipelines if pipeline in self._tasks]:
            await asyncio.wait(tasks, timeout=timeout_s)

    async def settle(self, timeout_s: float) -> None:
        """Stops taking new calls, and waits for the active ones to finish."""
        self.draining = True
        await self._abandon_held()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                # Polled, since a call may start to wait for approval, and is then not waited for.
                while active := self._active():
                    await self.until_ended(active, _SETTLE_POLL_S)

    async def stop(self) -> None:
        """Interrupts active calls. Those waiting for approval stay in the ledger for the next
        start.
        """
        self.draining = True
        await self._abandon_held()
        late = self._active()
        await asyncio.gather(*(pipeline.interrupt(None) for pipeline in late))
        await self.until_ended(late, _INTERRUPT_GRACE_S)
        await self.abandon_all()

    async def abandon_all(self) -> None:
        """Leaves every call as the ledger has it, for another gateway."""
        await self._abandon(self._tasks)

    def _spawn(self, pipeline: CallPipeline, traceparent: str | None) -> CallPipeline:
        self._by_id[pipeline.record.id] = pipeline
        self._by_session[pipeline.record.session_id].add(pipeline)
        release = self.open_calls.add(pipeline.record)
        self._tasks[pipeline] = asyncio.create_task(self._run(pipeline, traceparent, release))
        return pipeline

    def _active(self) -> list[CallPipeline]:
        return [
            pipeline
            for pipeline in self._tasks
            if pipeline.record.status is not CallStatus.PENDING_APPROVAL
        ]

    async def _abandon_held(self) -> None:
        """So that an approval cannot start a call that there is no time left to finish."""
        await self._abandon(set(self._tasks) - set(self._active()))

    async def _abandon(self, pipelines: Iterable[CallPipeline]) -> None:
        tasks = [self._tasks[pipeline] for pipeline in pipelines]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(
        self, pipeline: CallPipeline, traceparent: str | None, release: Callable[[], None]
    ) -> None:
        try:
            record = await pipeline.run()
            self._on_end(record.view(), pipeline.timings, traceparent)
        finally:
            release()
            self._forget(pipeline)

    def _forget(self, pipeline: CallPipeline) -> None:
        call_id, session_id = pipeline.record.id, pipeline.record.session_id
        del self._tasks[pipeline]
        # A retry of the same call may already have its own pipeline.
        if self._by_id.get(call_id) is pipeline:
            del self._by_id[call_id]
        self._by_session[session_id].discard(pipeline)
        if not self._by_session[session_id]:
            del self._by_session[session_id]
