import pytest

from gateway.core.errors import OverCapacity
from gateway.sessions.config import Quota
from gateway.sessions.quotas import Quotas


def test_a_tenant_spends_a_minutes_calls_at_once_and_earns_them_back():
    clock = [0.0]
    quotas = Quotas(Quota(calls_per_minute=6), {"big": Quota(max_sessions=9)}, lambda: clock[0])
    for tenant in ("small", "big"):
        for _ in range(6):
            quotas.spend_call(tenant)
        with pytest.raises(OverCapacity) as refusal:
            quotas.spend_call(tenant)
        assert refusal.value.context == {"retry_after_s": 10}

    clock[0] += 10
    quotas.spend_call("small")
    with pytest.raises(OverCapacity):
        quotas.spend_call("small")
