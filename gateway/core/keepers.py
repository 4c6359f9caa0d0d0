"""A keeper: the process that has a workspace's base, stages and contents on its own disk.

On Docker that is the gateway itself, and on Kubernetes a process in the pod that mounts the claim.
So work for a keeper must be picklable: a function or a method, never a closure. Its result must
be plain data: built-in values, paths, the frozen dataclasses and models of `gateway.core`, and the
few others that `sandboxes/keepers/wire.py` lists.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from gateway.core.errors import Unavailable
from gateway.core.sessions import Workspace

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Thing = TypeVar("Thing")
Thing_co = TypeVar("Thing_co", covariant=True)


class KeeperLost(Unavailable):
    """The keeper cannot be reached. Work that was sent may have been done in part."""


class Held(Protocol[Thing_co]):
    """An object that stays in a keeper."""

    @property
    def here(self) -> Thing_co | None:
        """The object itself, if the keeper is this process."""

    @property
    def lost(self) -> bool:
        """It went with its keeper's process, and must be made again."""

    def run(
        self,
        work: Callable[Concatenate[Thing_co, Arguments], Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """As `Keeper.run`, with the object as the first argument."""

    def tell(self, work: Callable[..., None], /, *args: Any) -> None:
        """As `Keeper.tell`, with the object as the first argument."""

    def release(self) -> None:
        """Lets the keeper forget it. It does not block."""


class Keeper(Protocol):
    """What blocks raises KeeperLost, or NotFound if the workspace has no storage."""

    @property
    def awake(self) -> bool:
        """False if using it would first have to start it."""

    async def wake(self) -> None:
        """Starting it can take minutes. This spares a thread that wait."""

    def run(
        self,
        work: Callable[Arguments, Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Blocks, and raises what `work` raises."""

    def tell(self, work: Callable[..., None], /, *args: Any) -> None:
        """For brief work that raises nothing, from the event loop. It comes before later work.

        Nobody waits for it, so it is lost if the keeper is.
        """

    def hold(
        self, make: Callable[Arguments, Thing], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Held[Thing]:
        """Blocks. The keeper stays awake until the object is released."""


class Keepers(Protocol):
    def of(self, workspace: Workspace) -> Keeper:
        """It does no I/O. Workspaces that share a content store get equal keepers."""

    def all_awake(self) -> Sequence[Keeper]: ...


class Callback(Generic[Result]):
    """A coroutine function of the gateway's event loop, for a keeper's threads to call."""

    def __init__(self, function: Callable[..., Coroutine[Any, Any, Result]]) -> None:
        self.function = function
        self._loop = asyncio.get_running_loop()

    def __call__(self, *args: Any) -> Result:
        return self.start(*args).result()

    def start(self, *args: Any) -> Future[Result]:
        """Calls begin in the order in which they are started."""
        return asyncio.run_coroutine_threadsafe(self.function(*args), self._loop)
