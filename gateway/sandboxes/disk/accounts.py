"""What each session has on disk, as far as it has been measured."""

from dataclasses import dataclass, field
from typing import Literal

from gateway.core.bounded import MB
from gateway.sandboxes.disk.levels import Level
from gateway.sandboxes.disk.measures import RESOURCES, Amount, Usage

# Its own limit, the floor of bytes or of inodes, or space that only stopping it brought to light.
Cause = Literal["limit", "bytes", "files", "hidden"]


@dataclass(eq=False, slots=True)
class Account:
    session_id: str
    tenant: str
    limit: int
    opened_ns: int
    # Its home, its copy and its stages. None until they are first measured.
    used: Amount | None = None
    # The part of that which it did not inherit, and the part of that which came below the floor.
    taken: Amount = field(default_factory=Amount)
    taken_below: Amount = field(default_factory=Amount)
    # What it has added since it was last judged, and what the whole disk lost meanwhile.
    grown: Amount = field(default_factory=Amount)
    lost_meanwhile: Amount = field(default_factory=Amount)
    # All that the disk had ever lost when the last measurement began.
    mark: Amount | None = None
    # The bytes of its change sets that cannot expire, and of its calls and held request bodies.
    stored: int = 0
    kept: int = 0
    # It stays stopped, though it may run calls, until it has given the space back.
    stopped: Cause | None = None
    # Its size when it was first stopped for its limit, and when it was last.
    first_excess: int = 0
    last_excess: int = 0
    # Its session has ended, and its copy is kept only for changes that have yet to land.
    ended: bool = False

    @property
    def gives_way(self) -> bool:
        """Whether its files may be deleted when others need the space."""
        return self.ended or self.stopped is not None

    @property
    def size(self) -> int:
        return (self.used.size if self.used else 0) + self.stored + self.kept

    @property
    def holding(self) -> Amount:
        return (self.used or Amount()) + Amount(self.stored + self.kept)

    def measured(self, usage: Usage, lost: Amount, level: Level | None) -> None:
        """`lost` is all that the disk had ever lost when the measurement began."""
        before = self.used or usage.total - usage.changed
        more, less = usage.total - before, before - usage.total
        self.used = usage.total
        self.taken = self.taken + more - less
        self.grown = self.grown + more - less
        below = level.floor - level.free if level else Amount()
        since = lost - (self.mark or lost)
        # Nothing says when it grew. It may have been long before something else took the rest.
        more_below = Amount(
            *(more[each] * below[each] // max(1, below[each], since[each]) for each in RESOURCES)
        )
        self.taken_below = (self.taken_below + more_below - less).at_most(below)
        self.lost_meanwhile += since
        self.mark = lost

    def recover(self) -> None:
        self.stopped, self.first_excess, self.last_excess = None, 0, 0

    def judged(self) -> None:
        self.grown = self.lost_meanwhile = Amount()

    def is_due(self, lost: Amount, level: Level) -> bool:
        """A session cannot have grown by more than the disk has lost, so most need no walk."""
        assert self.mark is not None
        since, least = lost - self.mark, max(MB, self.limit // 256)
        if self.used is None:
            # It may have inherited a copy that is nearly too large. Counting whole strides of
            # the disk's loss keeps a run of short sessions from adding to that unseen.
            stride = max(least, self.limit // 16)
            passed_limit = lost.size // stride > self.mark.size // stride
        else:
            passed_limit = since.size >= max(least, self.limit - self.size)
        return passed_limit or level.is_much(since)
