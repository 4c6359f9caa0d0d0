"""Limits on calls that have not ended: how many a session has, and the memory that they hold."""

from collections import Counter
from collections.abc import Callable, Hashable

from gateway.calls.record import CallRecord
from gateway.core.bounded import add_to
from gateway.core.errors import OverCapacity
from gateway.core.json_limits import SMALL_WEIGHT, weight_of

PRINCIPAL_BYTES = 128 * 2**20
TENANT_BYTES = 192 * 2**20
TOTAL_BYTES = 320 * 2**20
# For its task, its decision and its approval.
_CALL_BYTES = 16 * 1024


class OpenCalls:
    """Nothing may be awaited between `require_room` and `add`.

    One replica runs all of a session's calls, so counting in memory is exact.
    """

    def __init__(self) -> None:
        self._in_session: dict[str, Counter[Hashable]] = {}
        self._bytes = Counter[tuple[str, ...]]()

    def require_room(self, record: CallRecord, most_in_session: int) -> None:
        others = self._in_session.get(record.session_id, ())
        # A repeat of an open call only waits for that one.
        if _identity(record) in others:
            return
        if len(others) >= most_in_session:
            raise OverCapacity(
                f"The session has {most_in_session} open calls. Wait for some, or cancel them."
            )
        weight = weight_of(record.input)
        whose = ("This principal's", "This tenant's", "The gateway's")
        # A small call is never refused for what other principals hold.
        limits = (PRINCIPAL_BYTES, TENANT_BYTES, TOTAL_BYTES)[: 1 if weight <= SMALL_WEIGHT else 3]
        for account, name, limit in zip(_accounts(record), whose, limits, strict=False):
            if self._bytes[account] and self._bytes[account] + weight > limit:
                raise OverCapacity(
                    f"{name} open calls may hold {limit // 2**20} MiB of input. "
                    "Wait for some, or cancel them. Nothing ran."
                )

    def add(self, record: CallRecord) -> Callable[[], None]:
        """Returns what to call once it is no longer open."""
        session_id, identity, accounts = record.session_id, _identity(record), _accounts(record)
        weight = weight_of(record.input) + _CALL_BYTES
        self._in_session.setdefault(session_id, Counter())[identity] += 1
        for account in accounts:
            self._bytes[account] += weight

        def release() -> None:
            add_to(self._in_session[session_id], identity, -1)
            if not self._in_session[session_id]:
                del self._in_session[session_id]
            for account in accounts:
                add_to(self._bytes, account, -weight)

        return release


def _identity(record: CallRecord) -> Hashable:
    """Equal for a call and its repeats."""
    if record.key:
        return "key", record.key
    return (record.principal, record.fingerprint) if record.fingerprint else record.id


def _accounts(record: CallRecord) -> tuple[tuple[str, ...], ...]:
    return (record.tenant, record.principal), (record.tenant,), ()
