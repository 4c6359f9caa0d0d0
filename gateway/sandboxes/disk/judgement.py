"""Decides which sessions are stopped for the disk that they take. It does no I/O."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from gateway.core.bounded import MB
from gateway.sandboxes.disk.accounts import Account, Cause
from gateway.sandboxes.disk.levels import Level
from gateway.sandboxes.disk.measures import Amount, Resource

_HOARD_FACTOR = 4


@dataclass(frozen=True, slots=True)
class Stop:
    account: Account
    cause: Cause
    # Its home and its copy are deleted too.
    clear: bool = False


def over_limit(account: Account) -> Stop | None:
    """A session is given the chance to remove files. It loses them only if it goes on adding."""
    size = account.size
    if size <= account.limit:
        return None
    if not account.first_excess:
        return Stop(account, "limit")
    if size > account.first_excess + account.limit // 4:
        return Stop(account, "limit", clear=True)
    grew = size - account.last_excess >= max(MB, account.limit // 256)
    return Stop(account, "limit") if grew else None


def below_floor(accounts: Collection[Account], level: Level) -> list[Stop]:
    """Acts only when a session is growing and greedy, so another program's use stops none."""
    for resource in level.short:
        if not (growing := _greedy_and_growing(accounts, level, resource)):
            continue
        fastest = max(growing, key=lambda each: each.grown[resource])
        # One that was stopped earlier and kept its files gives way to any that has taken less.
        # A tenant cannot pass for the smaller by keeping most of its files in other sessions.
        by_tenant = _taken_by_tenant(accounts, resource)
        earlier = [
            each
            for each in accounts
            if each.gives_way and each not in growing
            if by_tenant[each.tenant] >= by_tenant[fastest.tenant]
        ]
        holder = max(earlier, key=lambda each: each.taken[resource], default=None)
        if holder and holder.taken[resource] > fastest.taken[resource]:
            return [Stop(holder, resource, clear=True)]
        if hoard := _hoard(accounts, fastest.tenant, level, resource):
            return [Stop(each, resource, clear=True) for each in hoard]
        pace = fastest.grown[resource]
        return [Stop(each, resource) for each in growing if each.grown[resource] * 4 >= pace]
    return []


def nearly_full(accounts: Collection[Account], level: Level) -> Stop | None:
    """The session whose files must go, if that would give back much more than is left."""
    for resource in level.critical:
        unit = level.unit(resource)
        much = max(min(4 * level.free[resource], unit), unit // 16)
        taken_below = _taken_below_by_tenant(accounts, resource)
        by_tenant = _taken_by_tenant(accounts, resource)
        holders = [each for each in accounts if each.gives_way and each.taken[resource] > much]
        spread = [each for each in accounts if taken_below[each.tenant] > max(much, unit // 2)]
        candidates = [
            *sorted(holders, key=lambda each: -each.taken[resource]),
            *sorted(spread, key=lambda each: -each.taken_below[resource]),
        ]
        if candidates:
            # The first of those whose tenant has taken most.
            chosen = max(candidates, key=lambda each: by_tenant[each.tenant])
            return Stop(chosen, resource, clear=True)
    return None


def settle(account: Account, level: Level | None, *, cleared: bool) -> None:
    """Just after a stop. What it holds now is what any further growth is compared with."""
    account.judged()
    if cleared:  # What is left, such as a stage, would not go if it were cleared again.
        account.taken = account.taken_below = Amount()
        account.first_excess = 0
    if account.size > account.limit:
        account.last_excess = account.size
        account.first_excess = min(account.first_excess or account.size, account.size)
    elif has_recovered(account, level):
        account.recover()


def has_recovered(account: Account, level: Level | None) -> bool:
    greedy = level and any(account.taken[each] > level.fair_share(each) for each in level.short)
    return account.size <= account.limit and not greedy


def _hoard(
    accounts: Collection[Account], needy: str, level: Level, resource: Resource
) -> list[Account]:
    """The largest sessions of a tenant that has most of the space, until the floor is regained.

    Deleting files is worse than stopping a writer, so the tenant in need must be far the smaller.
    """
    by_tenant = _taken_by_tenant(accounts, resource)
    [(tenant, taken)] = by_tenant.most_common(1)
    rest = by_tenant.total() - taken + level.free[resource]
    if taken <= max(rest, _HOARD_FACTOR * by_tenant[needy]):
        return []
    hoard, wanted = [], level.near(resource) - level.free[resource]
    for account in sorted(accounts, key=lambda each: -each.taken[resource]):
        if wanted > 0 and account.tenant == tenant and account.taken[resource] > 0:
            hoard.append(account)
            wanted -= account.taken[resource]
    return hoard


def _greedy_and_growing(
    accounts: Collection[Account], level: Level, resource: Resource
) -> list[Account]:
    share = level.fair_share(resource)
    # A tenant cannot get round its share by spreading its files over many sessions.
    taken_below = _taken_below_by_tenant([each for each in accounts if not each.stopped], resource)
    return [
        each
        for each in accounts
        if each.grown[resource] >= level.trifle(resource)
        # If sessions caused half of the loss, at least one of them passes this test.
        and each.grown[resource] * 2 * len(accounts) >= each.lost_meanwhile[resource]
        and max(each.taken[resource], taken_below[each.tenant]) > share
    ]


def _taken_by_tenant(accounts: Collection[Account], resource: Resource) -> Counter[str]:
    taken = Counter[str]()
    for account in accounts:
        taken[account.tenant] += account.taken[resource]
    return taken


def _taken_below_by_tenant(accounts: Collection[Account], resource: Resource) -> Counter[str]:
    taken = Counter[str]()
    for account in accounts:
        taken[account.tenant] += account.taken_below[resource]
    return taken
