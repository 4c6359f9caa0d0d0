"""How far pruning has come, in time. What happened before then may have left no event."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from gateway.audit.chain import CheckpointKind
from gateway.audit.checkpoints import Checkpoints, Forged
from gateway.audit.query import RAW_TIME
from gateway.store.tables import events


@dataclass(frozen=True, slots=True)
class Horizon:
    """Times are in microseconds."""

    # No pruned event is later than this.
    latest: float
    # The time of the latest pruned event, and its writer, for the two that are furthest on.
    furthest: list[tuple[int, int]]

    def of_others(self, writer: int) -> float:
        return next((at for at, other in self.furthest if other != writer), -math.inf)


def read_horizon(
    connection: Connection, checkpoints: Checkpoints, writers: Iterable[int]
) -> Horizon:
    latest, known = -math.inf, []
    for writer in writers:
        try:
            pruned = checkpoints.read(connection, CheckpointKind.PRUNED, writer)
            dated = checkpoints.read(connection, CheckpointKind.PRUNED_AT, writer)
        except Forged:
            latest = math.inf  # The check of the chain reports it.
            continue
        if pruned and dated and dated.mac == pruned.mac:
            known.append((dated.seq, writer))
            latest = max(latest, dated.seq)
        elif pruned:
            latest = max(latest, _before_what_is_kept(connection, writer))
    return Horizon(latest, heapq.nlargest(2, known))


def _before_what_is_kept(connection: Connection, writer: int) -> float:
    """For a pruning by version 0.1.0, which noted no time."""
    own = select(RAW_TIME).where(events.c.writer == writer).order_by(events.c.seq).limit(1)
    first = connection.scalar(own) or connection.scalar(select(func.min(RAW_TIME)))
    return first - 1 if isinstance(first, int) else math.inf
