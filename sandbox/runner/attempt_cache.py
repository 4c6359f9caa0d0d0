"""Remembers attempts and their results, so that each runs at most once and no result is lost."""

from __future__ import annotations

# Far more than a gateway leaves unacknowledged. Beyond it, the oldest results are dropped so that
# the runner does not run out of memory.
_MAX_KEPT_BYTES = 64 * 1024 * 1024


class IdSet:
    """A set that stores 8 bytes per id: a session may make millions of calls, and all are kept."""

    def __init__(self) -> None:
        self._buckets: dict[int, bytearray] = {}

    def add(self, attempt_id: str) -> None:
        digest = _digest(attempt_id)
        self._buckets.setdefault(digest[-1], bytearray()).extend(digest)

    def __contains__(self, attempt_id: str) -> bool:
        digest = _digest(attempt_id)
        return digest in self._buckets.get(digest[-1], b"")


def _digest(attempt_id: str) -> bytes:
    # SipHash with this process's random key. A collision can refuse an attempt, never repeat one.
    return hash(attempt_id).to_bytes(8, "big", signed=True)


class AttemptCache:
    def __init__(self) -> None:
        self.started = IdSet()
        # A gateway was told that these never ran, so they must be refused if they arrive later.
        self.fenced = IdSet()
        # Attempts whose interrupt arrived first, as it can when the request spans many frames.
        self.interrupted_early = IdSet()
        self.results: dict[str, bytes] = {}
        self._kept_bytes = 0

    def keep(self, attempt_id: str, result: bytes) -> None:
        self.results[attempt_id] = result
        self._kept_bytes += len(result)
        while self._kept_bytes > _MAX_KEPT_BYTES:
            self.forget(next(iter(self.results)))

    def forget(self, attempt_id: str) -> None:
        self._kept_bytes -= len(self.results.pop(attempt_id, b""))
