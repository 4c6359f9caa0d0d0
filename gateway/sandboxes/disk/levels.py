"""How a disk's free space stands against its floor, and every threshold that follows from that."""

from dataclasses import dataclass

from gateway.core.bounded import MB
from gateway.sandboxes.disk.measures import RESOURCES, Amount, Resource, Space

_USUAL_FLOOR = Amount(2048 * MB, 100_000)
_FASTEST_BYTES_PER_S = 4096 * MB
_BOUNDLESS = Amount(1 << 50, 1 << 40)


@dataclass(frozen=True, slots=True)
class Level:
    free: Amount
    # `files` is 0 on a file system with no fixed number of inodes.
    floor: Amount

    @classmethod
    def of(cls, space: Space, min_free_mb: int | None) -> "Level":
        if not space.total.bytes:  # Some FUSE file systems report nothing but zeros.
            space = Space(_BOUNDLESS, _BOUNDLESS)
        floor = _USUAL_FLOOR.at_most(Amount(space.total.bytes // 10, space.total.files // 10))
        return cls(space.free, Amount(min_free_mb * MB, floor.files) if min_free_mb else floor)

    @property
    def headroom(self) -> int:
        """In bytes. It is negative below the floor."""
        return self.free.bytes - self.floor.bytes

    @property
    def safe_for_s(self) -> float:
        """How long a fast writer would take to reach the floor."""
        return max(0, self.headroom) / _FASTEST_BYTES_PER_S

    @property
    def short(self) -> list[Resource]:
        return self._below(1)

    @property
    def pressing(self) -> list[Resource]:
        """There is no time to wait for caches to be deleted."""
        return self._below(2)

    @property
    def critical(self) -> list[Resource]:
        """Stopping a greedy session is no longer enough: its files must go."""
        return self._below(4)

    @property
    def full(self) -> list[Resource]:
        """Ordinary work is about to fail."""
        return [each for each in RESOURCES if self.free[each] < self.unit(each) // 32]

    @property
    def is_ample(self) -> bool:
        return all(self.free[each] >= self.floor[each] + 8 * self.unit(each) for each in RESOURCES)

    def unit(self, resource: Resource) -> int:
        """The scale of what is much or little here. A very high floor does not raise it."""
        return min(self.floor[resource], _USUAL_FLOOR[resource])

    def near(self, resource: Resource) -> int:
        """What is kept for good stops here, so that other tenants have room above the floor."""
        return self.floor[resource] + self.unit(resource) // 2

    def trifle(self, resource: Resource) -> int:
        """Growth for which no session is stopped."""
        return max(1, self.unit(resource) // 128)

    def fair_share(self, resource: Resource) -> int:
        """Below the floor, to take more than this is greedy: nobody may take more than is left."""
        return min(self.free[resource], self.unit(resource) // 2)

    def is_much(self, lost: Amount) -> bool:
        """Whether sessions must be measured again. That comes sooner as the floor comes nearer."""
        return any(self.floor[each] and lost[each] >= self._stride(each) for each in RESOURCES)

    def _stride(self, resource: Resource) -> int:
        free = self.free[resource]
        near_the_floor = min(free, self.unit(resource)) // 8
        return max((free - self.floor[resource]) // 3, near_the_floor, self.trifle(resource))

    def _below(self, part: int) -> list[Resource]:
        return [each for each in RESOURCES if self.free[each] * part < self.floor[each]]
