from gateway.core.bounded import MB
from gateway.sandboxes.disk.allowances import Allowances

FLOOR = 2048 * MB


def drain(allowances, tenant, free, size=10 * MB):
    """Returns what is free once the tenant is refused."""
    while allowances.admit(tenant, size, free, FLOOR):
        free -= size
    return free


def test_a_tenant_takes_all_above_the_floor_and_half_of_the_rest():
    allowances = Allowances(lambda: 0)
    left = drain(allowances, "greedy", 50_000 * MB)
    assert 1000 * MB < left < 1050 * MB
    assert 500 * MB < drain(allowances, "other", left) < 530 * MB


def test_one_large_write_cannot_pass_the_floor_by_more_than_it_leaves():
    allowances = Allowances(lambda: 0)
    assert not allowances.admit("tenant", 9500 * MB, 10_000 * MB, FLOOR)
    assert allowances.admit("tenant", 8500 * MB, 10_000 * MB, FLOOR)


def test_a_tenant_that_has_had_its_share_can_soon_send_a_plain_call():
    now = 0
    allowances = Allowances(lambda: now)
    left = drain(allowances, "greedy", 100 * MB, 8192)
    now += 2
    assert allowances.admit("greedy", 8192, left, FLOOR)
    assert not allowances.admit("greedy", MB, left, FLOOR)


def test_a_full_disk_admits_plain_calls_only():
    allowances = Allowances(lambda: 0)
    assert allowances.admit("tenant", 8192, 0, FLOOR)
    assert not allowances.admit("tenant", 2 * MB, 0, FLOOR)


def test_space_that_comes_back_forgives_what_was_taken():
    allowances = Allowances(lambda: 0)
    left = drain(allowances, "tenant", FLOOR)
    assert allowances.admit("tenant", MB, 2 * FLOOR, FLOOR)
    assert allowances.admit("tenant", 100 * MB, left, FLOOR)


def test_large_results_of_plain_calls_cannot_drain_the_disk():
    now = 0
    allowances = Allowances(lambda: now)
    left = before = drain(allowances, "greedy", 100 * MB, 8192)
    while (now := now + 1) < 100:
        if allowances.admit("greedy", 8192, left, FLOOR):
            allowances.charge("greedy", 5 * MB)
            left -= 5 * MB
    assert before - left == 5 * MB
