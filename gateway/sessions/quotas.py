"""Per-tenant quotas: a cap on open sessions and a rate limit on calls."""

import math
import time
from collections.abc import Callable, Mapping

from sqlalchemy import func, select

from gateway.core.errors import OverCapacity
from gateway.sessions.config import Quota
from gateway.store.tables import installation, sessions
from gateway.store.transaction import Transaction


class Quotas:
    def __init__(
        self,
        default: Quota,
        by_tenant: Mapping[str, Quota],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._default = default
        self._by_tenant = {
            tenant: default.model_copy(update=quota.model_dump(exclude_unset=True))
            for tenant, quota in by_tenant.items()
        }
        self._clock = clock
        # A token bucket for each tenant: the calls that it has left, and when that was computed.
        self._buckets: dict[str, tuple[float, float]] = {}

    def require_room_for_session(self, transaction: Transaction, tenant: str) -> None:
        limit = self._quota(tenant).max_sessions
        if limit is None:
            return
        connection = transaction.connection
        # A lock across replicas. Without it, two could both take the last free place.
        connection.execute(select(installation).with_for_update()).all()
        open_ones = select(func.count()).where(
            sessions.c.ended_at.is_(None), sessions.c.tenant == tenant
        )
        if connection.execute(open_ones).scalar_one() >= limit:
            raise OverCapacity(
                f"The tenant {tenant} has reached its limit of {limit} open sessions. "
                "End one first.",
                retry_after_s=5,
            )

    def spend_call(self, tenant: str) -> None:
        """Raises OverCapacity past the rate limit. A burst may use a whole minute's calls."""
        limit = self._quota(tenant).calls_per_minute
        if limit is None:
            return
        moment = self._clock()
        tokens, since = self._buckets.get(tenant, (limit, moment))
        tokens = min(limit, tokens + (moment - since) * limit / 60)
        if tokens < 1:
            raise OverCapacity(
                f"The tenant {tenant} may send {limit} calls a minute. Nothing ran.",
                retry_after_s=math.ceil((1 - tokens) * 60 / limit),
            )
        self._buckets[tenant] = (tokens - 1, moment)

    def _quota(self, tenant: str) -> Quota:
        return self._by_tenant.get(tenant, self._default)
