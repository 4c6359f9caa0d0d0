"""Reaches the servers in a session's sandbox, without starting or holding up the sandbox."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from gateway.core.errors import Conflict
from gateway.core.ports import Duplex, PortsView, require_reachable
from gateway.sandboxes.session_sandboxes import SessionSandboxes
from gateway.sandboxes.state import SandboxStates

_NO_SANDBOX = "The session's sandbox is not running, so nothing listens there. Start the server."


class SessionPorts:
    """Implements `gateway.core.ports.SandboxPorts`."""

    def __init__(self, sandboxes: SessionSandboxes, states: SandboxStates) -> None:
        self._sandboxes = sandboxes
        self._states = states

    async def ports(self, session_id: str) -> PortsView:
        sandbox = self._sandboxes.get(session_id)
        if sandbox is None or sandbox.running is None:
            return PortsView(running=False)
        return PortsView(running=True, listening=await sandbox.running.runner.ports.listening())

    @asynccontextmanager
    async def connect(
        self, session_id: str, host: str, port: int, *, as_call: bool = False
    ) -> AsyncIterator[Duplex]:
        require_reachable(port)
        if (sandbox := self._sandboxes.get(session_id)) is None:
            raise Conflict(_NO_SANDBOX)
        async with AsyncExitStack() as stack:
            if as_call:
                await sandbox.turns.enter(exclusively=False)
                stack.callback(sandbox.turns.leave)
            self._states.require_held(sandbox.record)
            if sandbox.running is None:
                raise Conflict(_NO_SANDBOX)
            yield await stack.enter_async_context(sandbox.running.runner.ports.connect(host, port))
