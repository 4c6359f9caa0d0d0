"""Makes a tenant wait if it fills the disk again and again. It does no I/O.

A fast writer can take the last of a small disk, and others' writes fail until it is taken back.
That cannot be prevented, but it can be made rare.
"""

from collections.abc import Callable

_FORGIVEN = 2
_FIRST_WAIT_S = 5
_LONGEST_WAIT_S = 600
_REMEMBERED_S = 3600


class Strikes:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        # By tenant: how many it has, and the time of the last.
        self._strikes: dict[str, tuple[int, float]] = {}

    def add(self, tenant: str) -> None:
        now = self._clock()
        recent = {key: each for key, each in self._strikes.items() if now - each[1] < _REMEMBERED_S}
        self._strikes = {**recent, tenant: (recent.get(tenant, (0, now))[0] + 1, now)}

    def wait_s(self, tenant: str) -> float:
        """How long it is until the tenant may start another sandbox."""
        count, last = self._strikes.get(tenant, (0, 0))
        if count <= _FORGIVEN:
            return 0
        wait_s = min(_LONGEST_WAIT_S, _FIRST_WAIT_S << min(count - _FORGIVEN - 1, 10))
        return max(0, last + wait_s - self._clock())
