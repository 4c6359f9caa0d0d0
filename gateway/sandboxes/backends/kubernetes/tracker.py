"""A pod's mounts. They never change, so only a breach of isolation makes a pod stale."""

from collections.abc import Callable

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import Unavailable
from gateway.sandboxes.backends.kubernetes.isolation import Isolation
from gateway.sandboxes.mounts.base_mounts import BaseMounts
from gateway.sandboxes.mounts.tracker import MountSet


class ClaimMountTracker:
    """Implements `MountTracker`."""

    def __init__(self, base: BaseMounts, rules: BoundaryRules, isolation: Isolation) -> None:
        self.base = base
        self.rules = rules
        self.lost: str | None = None
        self.missed = False
        self.on_change: Callable[[], None] = lambda: None
        self._mount_set = MountSet(base.fixed_mounts, (), (), {}, (), base.unenforced)
        self._isolation = isolation
        self._held = False

    @property
    def unchanged(self) -> bool:
        return not self._isolation.breached

    async def mount_set(self) -> MountSet:
        if self._held and self._isolation.breached:
            raise Unavailable("The cluster no longer keeps sandboxes off the network.")
        return self._mount_set

    def hold(self, mount_set: MountSet) -> None:
        self._held = True
        self._isolation.breach_listeners.add(self._breached)

    def close(self) -> None:
        self._held = False
        self._isolation.breach_listeners.discard(self._breached)

    def _breached(self) -> None:
        """A running call or a background job must not keep the network until the next call."""
        self.on_change()
