"""The task behind each open call, which outlives the request that sent it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

from gateway.calls.early_authorization import HeadStart
from gateway.calls.pipeline import CallLife, Parts
from gateway.calls.record import Entry
from gateway.core.calls import Call, CallStatus
from gateway.core.decisions import Stage
from gateway.core.sessions import Session

# Told of each ended call, with its stages' times and its sender's `traceparent`.
EndListener = Callable[[Call, Mapping[Stage, tuple[int, int]], str | None], None]
_INTERRUPT_GRACE_S = 5
_SETTLE_POLL_S = 0.1


class Supervisor:
    def __init__(self, parts: Parts, on_end: EndListener) -> None:
        self.draining = False
        self._parts = parts
        self._on_end = on_end
        self._tasks: dict[CallLife, asyncio.Task[None]] = {}
        self._by_id: dict[str, CallLife] = {}
        self._by_session: defaultdict[str, set[CallLife]] = defaultdict(set)

    def head_start(self, session: Session, entry: Entry) -> HeadStart:
        return HeadStart(self._parts.judge, session, entry)

    def start(
        self, entry: Entry, traceparent: str | None = None, head_start: HeadStart | None = None
    ) -> CallLife:
        life = CallLife(self._parts, entry, head_start)
        self._by_id[entry.id] = life
        self._by_session[entry.session_id].add(life)
        self._tasks[life] = asyncio.create_task(self._live(life, traceparent))
        return life

    def start_missing(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            life = self._by_id.get(entry.id)
            if not self.draining and (life is None or life.entry.attempt < entry.attempt):
                self.start(entry)

    def find(self, call_id: str) -> CallLife | None:
        return self._by_id.get(call_id)

    def in_session(self, session_id: str) -> Collection[CallLife]:
        return self._by_session.get(session_id, ())

    async def until_ended(self, lives: Iterable[CallLife], timeout_s: float) -> None:
        if tasks := [self._tasks[life] for life in lives if life in self._tasks]:
            await asyncio.wait(tasks, timeout=timeout_s)

    async def settle(self, timeout_s: float) -> None:
        """Takes no new call, and lets those at work finish."""
        self.draining = True
        await self._abandon_held()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                # A call that is being judged may come to be held, and is then not waited for.
                while at_work := self._at_work():
                    await self.until_ended(at_work, _SETTLE_POLL_S)

    async def stop(self) -> None:
        """Interrupts what is still at work. Held calls wait in the ledger for the next start."""
        self.draining = True
        await self._abandon_held()
        late = self._at_work()
        await asyncio.gather(*(life.interrupt(None) for life in late))
        await self.until_ended(late, _INTERRUPT_GRACE_S)
        await self.abandon_all()

    async def abandon_all(self) -> None:
        """Leaves every call as the ledger has it, for another gateway."""
        await self._abandon(self._tasks)

    def _at_work(self) -> list[CallLife]:
        return [
            life for life in self._tasks if life.entry.status is not CallStatus.PENDING_APPROVAL
        ]

    async def _abandon_held(self) -> None:
        """So that no answer can start a call that there is no time left to finish."""
        await self._abandon(set(self._tasks) - set(self._at_work()))

    async def _abandon(self, lives: Iterable[CallLife]) -> None:
        tasks = [self._tasks[life] for life in lives]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _live(self, life: CallLife, traceparent: str | None) -> None:
        try:
            entry = await life.run()
            self._on_end(entry.view(), life.timings, traceparent)
        finally:
            self._forget(life)

    def _forget(self, life: CallLife) -> None:
        call_id, session_id = life.entry.id, life.entry.session_id
        del self._tasks[life]
        # A retry may already have taken the id.
        if self._by_id.get(call_id) is life:
            del self._by_id[call_id]
        self._by_session[session_id].discard(life)
        if not self._by_session[session_id]:
            del self._by_session[session_id]
