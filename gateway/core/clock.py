"""Time limits that hold when the system's clock jumps, or the machine sleeps."""

import time
from datetime import timedelta

# How far apart the clocks of replicas may be.
CLOCK_SKEW = timedelta(minutes=1)


class Deadline:
    """It passes as soon as either clock says so.

    The monotonic clock stops while the machine sleeps, and the wall clock can be set back.
    """

    def __init__(self, after_s: float) -> None:
        self._monotonic, self._wall = time.monotonic() + after_s, time.time() + after_s

    @property
    def remaining_s(self) -> float:
        return min(self._monotonic - time.monotonic(), self._wall - time.time())

    @property
    def passed(self) -> bool:
        return self.remaining_s <= 0
