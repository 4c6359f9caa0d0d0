"""Shares out what is left below the floor, among the tenants that ask for it. It does no I/O."""

from collections.abc import Callable

from gateway.core.bounded import MB

# A tenant that has had its share gets this much more each second, which is two plain calls.
_TRICKLE_BYTES = 16 * 1024
# On a full disk, plain calls still commit into the database's reserve.
_RESERVE_BYTES = MB
# However high the floor is set.
_MOST_BYTES = 1024 * MB


class Allowances:
    """Below the floor, a tenant may take as much as it leaves for the others."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        # By tenant: what it has taken below the floor, and when that was worked out.
        self._taken: dict[str, tuple[float, float]] = {}

    def admit(self, tenant: str, size: int, free: int, floor: int) -> bool:
        if free - size >= floor:
            self._taken.clear()
            return True
        below, now = min(size, floor - (free - size)), self._clock()
        left = max(0, free) + _RESERVE_BYTES
        taken, since = self._taken.get(tenant, (0, now))
        # Others may have used the disk since, and that must not shut this tenant out for long.
        taken = max(0, min(taken, left, _MOST_BYTES) - (now - since) * _TRICKLE_BYTES)
        admitted = taken + below <= min(left - size, _MOST_BYTES)
        if admitted:
            self._taken[tenant] = (taken + below, now)
        return admitted

    def charge(self, tenant: str, size: int) -> None:
        """For what was not asked for first. A negative size gives some back."""
        if tenant in self._taken:
            taken, since = self._taken[tenant]
            # The trickle pays it off first. In `taken`, what is past the share would be forgiven.
            owed_s = max(0, size) / _TRICKLE_BYTES
            self._taken[tenant] = (max(0, taken + min(0, size)), since + owed_s)
