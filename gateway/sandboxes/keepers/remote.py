"""A keeper for each workspace, in a process that is started when it is needed."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from gateway.core.errors import OverCapacity, Unavailable
from gateway.core.keepers import Held, Keeper, KeeperLost, Result, Thing
from gateway.core.sessions import Workspace
from gateway.sandboxes.channel import Transport
from gateway.sandboxes.keepers.link import Link

# Starts `process.main`. Raises Unavailable, OverCapacity, or NotFound if there is no storage.
Connect = Callable[[Workspace], Awaitable[Transport]]
_Name = tuple[str, str]
_IDLE_S = 60


class _NoRoom(OverCapacity, KeeperLost):
    """Work that waits out a lost keeper must wait this out too, and a client may retry."""


class RemoteKeepers:
    """Implements `Keepers`."""

    def __init__(self, connect: Connect) -> None:
        self._connect = connect
        self._loop = asyncio.get_running_loop()
        self._links: dict[_Name, Link] = {}
        self._workspaces: dict[_Name, Workspace] = {}
        self._opening: dict[_Name, asyncio.Task[Link]] = {}
        self._tidying = asyncio.create_task(self._close_idle())

    def of(self, workspace: Workspace) -> Keeper:
        return _RemoteKeeper(_name(workspace), replace(workspace, stage=None), self)

    def all_awake(self) -> list[Keeper]:
        return [self.of(self._workspaces[name]) for name in self._links if self.open_link(name)]

    async def close(self, workspace: Workspace) -> None:
        await self._close(_name(workspace))

    async def aclose(self) -> None:
        self._tidying.cancel()
        await asyncio.gather(*map(self._close, {*self._links, *self._opening}))

    def open_link(self, name: _Name) -> Link | None:
        link = self._links.get(name)
        return None if link is None or link.closed else link

    def link(self, workspace: Workspace) -> Link:
        """Blocks."""
        if link := self.open_link(_name(workspace)):
            link.last_used = time.monotonic()
            return link
        if self._loop.is_closed():
            raise KeeperLost("The gateway is stopping.")
        return asyncio.run_coroutine_threadsafe(self.connected(workspace), self._loop).result()

    async def connected(self, workspace: Workspace) -> Link:
        name = _name(workspace)
        if link := self.open_link(name):
            link.last_used = time.monotonic()
            return link
        if self._tidying.cancelling():
            raise KeeperLost("The gateway is stopping.")
        if (opening := self._opening.get(name)) is None:
            opening = self._opening[name] = asyncio.create_task(self._open(workspace))
            opening.add_done_callback(lambda _: self._opening.pop(name))
        await asyncio.wait([opening])
        if opening.cancelled():
            raise KeeperLost("The workspace's storage was closed.")
        return opening.result()

    async def _open(self, workspace: Workspace) -> Link:
        try:
            link = self._links[_name(workspace)] = Link(await self._connect(workspace))
        except OverCapacity as error:
            raise _NoRoom(error.detail, **error.context) from error
        except Unavailable as error:
            raise KeeperLost(error.detail) from error
        self._workspaces[_name(workspace)] = workspace
        return link

    async def _close(self, name: _Name) -> None:
        if opening := self._opening.get(name):
            opening.cancel()
            await asyncio.wait([opening])
        if link := self._links.pop(name, None):
            del self._workspaces[name]
            link.close()

    async def _close_idle(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_S / 4)
            for name, link in tuple(self._links.items()):
                if link.closed or not (link.in_use or time.monotonic() - link.last_used < _IDLE_S):
                    del self._workspaces[name]
                    self._links.pop(name).close()


@dataclass(frozen=True, slots=True)
class _RemoteKeeper:
    name: _Name
    workspace: Workspace = field(compare=False)
    keepers: RemoteKeepers = field(compare=False)

    @property
    def awake(self) -> bool:
        return self.keepers.open_link(self.name) is not None

    async def wake(self) -> None:
        await self.keepers.connected(self.workspace)

    def run(self, work: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        return self.keepers.link(self.workspace).run(work, *args, **kwargs)

    def tell(self, work: Callable[..., None], /, *args: Any) -> None:
        if link := self.keepers.open_link(self.name):
            link.tell(work, *args)

    def hold(self, make: Callable[..., Thing], /, *args: Any, **kwargs: Any) -> Held[Thing]:
        held: Held[Thing] = self.keepers.link(self.workspace).hold(make, *args, **kwargs)
        return held


def _name(workspace: Workspace) -> _Name:
    return workspace.tenant, workspace.identity
