"""Where an allowed call runs: in its sandbox, or in the gateway for tools that touch no file."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from gateway.core.copies import Copy
from gateway.core.errors import OutcomeUnknown
from gateway.core.sandbox import Attempt, GatewayTool, Outcome, OutputListener, Sandbox, Sandboxes
from gateway.core.sessions import Session
from gateway.core.tools.call import UPSTREAM_PREFIX, ToolResult


class Executor(Protocol):
    """The part of a Sandbox that runs an attempt."""

    @property
    def runner_id(self) -> str | None: ...

    @property
    def copy(self) -> Copy | None: ...

    async def run(self, attempt: Attempt, on_output: OutputListener) -> Outcome: ...

    async def interrupt(self, attempt_id: str) -> None: ...

    def acknowledge(self, attempt_id: str) -> None: ...


class _GatewayExecutor:
    """Nothing here survives a crash, so a call that was running then needs review."""

    runner_id = None
    copy = None

    def __init__(self, tool: GatewayTool, session: Session) -> None:
        self._tool = tool
        self._session = session
        self._deadline = asyncio.timeout(None)

    async def run(self, attempt: Attempt, on_output: OutputListener) -> Outcome:
        try:
            async with self._deadline:
                return Outcome("completed", await self._tool(self._session, attempt))
        except TimeoutError:
            if not self._deadline.expired():
                raise
        text = "The call was interrupted. It may have taken effect."
        return Outcome("interrupted", ToolResult(content=text, is_error=True))

    async def interrupt(self, attempt_id: str) -> None:
        if not self._deadline.expired():
            self._deadline.reschedule(0)

    def acknowledge(self, attempt_id: str) -> None:
        """There is no kept result to forget."""


@dataclass(frozen=True, slots=True)
class Executors:
    sandboxes: Sandboxes
    gateway_tools: Mapping[str, GatewayTool]
    call_upstream: GatewayTool

    def for_tool(self, session: Session, tool: str) -> AbstractAsyncContextManager[Executor]:
        if tool.startswith(UPSTREAM_PREFIX):
            return nullcontext(_GatewayExecutor(self.call_upstream, session))
        if tool in self.gateway_tools:
            return nullcontext(_GatewayExecutor(self.gateway_tools[tool], session))
        return self.sandboxes.use(session)

    def rejoin(
        self, session: Session, runner_id: str | None
    ) -> AbstractAsyncContextManager[Sandbox]:
        if runner_id is None:
            raise OutcomeUnknown("The gateway stopped while it was running this call.")
        return self.sandboxes.rejoin(session, runner_id)
