"""Per-tenant quotas: a cap on open sessions and a rate limit on calls."""

import math
import time
from collections.abc import Callable, Mapping

from sqlalchemy import Text, cast, func, select

from gateway.core.errors import OverCapacity
from gateway.core.json_limits import weight_of
from gateway.core.sessions import Session
from gateway.sessions.config import Quota
from gateway.store.tables import installation, sessions
from gateway.store.transaction import Transaction

# Open sessions keep their settings in memory.
TENANT_SETTINGS_BYTES = 32 * 2**20
_SMALL_SETTINGS_WEIGHT = 16 * 1024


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

    def require_within_limits(self, transaction: Transaction, added: Session) -> None:
        """For a transaction that has just added the session."""
        tenant, connection = added.tenant, transaction.connection
        limit = self._quota(tenant).max_sessions
        has_large_settings = weight_of(added.settings) > _SMALL_SETTINGS_WEIGHT
        if limit is None and not has_large_settings:
            return
        # A lock across replicas. Without it, two could both take the last free place.
        connection.execute(select(installation).with_for_update()).all()
        open_ones = sessions.c.ended_at.is_(None), sessions.c.tenant == tenant
        count = select(func.count()).where(*open_ones)
        if limit is not None and connection.execute(count).scalar_one() > limit:
            raise OverCapacity(
                f"The tenant {tenant} has reached its limit of {limit} open sessions. "
                "End one first.",
                retry_after_s=5,
            )
        size = select(func.sum(func.length(cast(sessions.c.settings, Text)))).where(*open_ones)
        if has_large_settings and connection.execute(size).scalar_one() > TENANT_SETTINGS_BYTES:
            raise OverCapacity(
                f"The settings of a tenant's open sessions may hold {TENANT_SETTINGS_BYTES >> 20} "
                "MiB together. End some first.",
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
