"""The gateway as the keeper of every workspace."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

from gateway.core.keepers import Held, Keeper, Result, Thing
from gateway.core.sessions import Workspace


@dataclass(frozen=True, slots=True)
class _Here(Generic[Thing]):
    here: Thing
    lost: bool = False

    def run(self, work: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        return work(self.here, *args, **kwargs)

    def tell(self, work: Callable[..., None], /, *args: Any) -> None:
        work(self.here, *args)

    def release(self) -> None:
        """Nothing else refers to it."""


class LocalKeeper:
    """Implements both `Keepers` and `Keeper`."""

    awake = True

    def of(self, workspace: Workspace) -> Keeper:
        return self

    def all_awake(self) -> list[Keeper]:
        return [self]

    async def wake(self) -> None:
        """It never sleeps."""

    def run(self, work: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        return work(*args, **kwargs)

    def tell(self, work: Callable[..., None], /, *args: Any) -> None:
        work(*args)

    def hold(self, make: Callable[..., Thing], /, *args: Any, **kwargs: Any) -> Held[Thing]:
        return _Here(make(*args, **kwargs))


LOCAL_KEEPERS = LocalKeeper()
