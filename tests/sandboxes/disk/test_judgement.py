"""Who is stopped, on a disk that is only numbers."""

import random

import pytest

from gateway.core.bounded import MB
from gateway.sandboxes.disk import judgement
from gateway.sandboxes.disk.accounts import Account
from gateway.sandboxes.disk.levels import Level
from gateway.sandboxes.disk.measures import Amount, Space, Usage
from gateway.sandboxes.disk.meter import Meter

GB = 1024 * MB
TOTAL = Amount(500 * GB, 30_000_000)


class Disk:
    """Stands in for the guard: it measures those that are due, and does as the judgement says."""

    def __init__(self, free, *, free_files=20_000_000, min_free_mb=None):
        self.free, self.lost, self.min_free_mb = Amount(free, free_files), Amount(), min_free_mb
        self.held, self.inherited, self.stops, self.walks = {}, {}, [], 0

    @property
    def level(self):
        return Level.of(Space(self.free, TOTAL), self.min_free_mb)

    def session(self, name, tenant=None, *, limit=64 * GB, inherited=0):
        account = Account(name, tenant or name, limit, 0, mark=self.lost)
        self.held[account] = self.inherited[account] = Amount(inherited)
        return account

    def write(self, account, size=0, *, files=0):
        """By another program if `account` is None. Returns whether the session was stopped."""
        amount, before = Amount(size, files).at_most(self.free), len(self.stops)
        self.free, self.lost = self.free - amount, self.lost + amount
        if account:
            self.held[account] += amount
        self.look()
        return bool(account) and any(stop[0] == account.session_id for stop in self.stops[before:])

    def fill(self, account, size=0, *, files=0):
        assert any(self.write(account, size, files=files) for _ in range(10_000))

    def remove(self, account, size):
        self.held[account] -= Amount(size)
        self.free += Amount(size)
        self.measure(account)

    def measure(self, account):
        self.walks += 1
        held = self.held[account]
        account.measured(Usage(held, held - self.inherited[account]), self.lost, self.level)

    def look(self):
        for account in self.held:
            if account.is_due(self.lost, self.level):
                self.measure(account)
            if stop := judgement.over_limit(account):
                self.carry_out(stop)
        for stop in judgement.below_floor(self.held, self.level):
            self.carry_out(stop)
        for account in self.held:
            account.judged()
        while stop := judgement.nearly_full(self.held, self.level):
            self.carry_out(stop)

    def carry_out(self, stop):
        account = stop.account
        account.stopped = stop.cause
        self.stops.append((account.session_id, stop.cause, stop.clear))
        if stop.clear:
            self.free, self.held[account] = self.free + self.held[account], Amount()
            self.measure(account)
        judgement.settle(account, self.level, cleared=stop.clear)


def test_a_session_that_passes_its_limit_is_stopped_and_keeps_its_files():
    disk = Disk(400 * GB)
    hog, _ = disk.session("hog", limit=GB), disk.session("other")
    disk.fill(hog, 10 * MB)
    assert disk.stops == [("hog", "limit", False)]
    assert GB < disk.held[hog].bytes < GB + 20 * MB


def test_it_may_remove_files_but_loses_them_if_it_goes_on_adding():
    disk = Disk(400 * GB)
    hog = disk.session("hog", limit=GB)
    disk.fill(hog, 10 * MB)
    disk.remove(hog, 500 * MB)
    assert judgement.has_recovered(hog, disk.level)
    while not disk.stops[-1][2]:
        disk.fill(hog, 10 * MB)
        assert disk.held[hog].bytes < 1.3 * GB
    assert (disk.held[hog], hog.stopped) == (Amount(), None)


def test_a_session_is_not_cleared_again_for_what_clearing_leaves():
    disk = Disk(3 * GB)
    staged = disk.session("staged", limit=GB)
    staged.first_excess, staged.stopped = GB + 1, "limit"
    staged.used = staged.taken = Amount(3 * GB)
    disk.free = Amount(0, TOTAL.files)
    assert judgement.over_limit(staged).clear and judgement.nearly_full([staged], disk.level)
    judgement.settle(staged, disk.level, cleared=True)
    assert not (judgement.over_limit(staged) or judgement.nearly_full([staged], disk.level))


def test_empty_files_count_towards_the_limit():
    disk = Disk(400 * GB)
    disk.fill(hog := disk.session("hog", limit=GB), files=1000)
    assert disk.held[hog].files < 300_000


def test_an_inherited_copy_counts_towards_the_limit():
    disk = Disk(400 * GB)
    disk.fill(heir := disk.session("heir", limit=GB, inherited=1000 * MB), 10 * MB)
    assert disk.held[heir].bytes < 1.1 * GB


def test_ordinary_work_far_from_the_floor_is_never_walked():
    disk = Disk(100 * GB)
    sessions = [disk.session(str(number), inherited=20 * GB) for number in range(10)]
    for account in sessions * 30:
        disk.write(account, 10 * MB)
    assert (disk.walks, disk.stops) == (0, [])


@pytest.mark.parametrize("inherited", [True, False])
@pytest.mark.parametrize("at_a_time", [20 * MB, 500 * GB], ids=["steadily", "at once"])
def test_the_floor_stops_the_session_that_is_filling_the_disk_and_not_a_larger_one(
    inherited, at_a_time
):
    disk = Disk(8 * GB if inherited else 28 * GB)
    large = disk.session("large", "same", inherited=20 * GB * inherited)
    disk.write(large, 0 if inherited else 20 * GB)
    disk.fill(disk.session("hog", "same"), at_a_time)
    assert {name for name, _, _ in disk.stops} == {"hog"}
    assert disk.free.bytes > 1.5 * GB


def test_inodes_have_a_floor_too():
    disk = Disk(400 * GB, free_files=500_000)
    disk.fill(disk.session("hog"), files=1000)
    assert (disk.stops, disk.free.files > 50_000) == ([("hog", "files", False)], True)


def test_a_high_floor_is_kept():
    disk = Disk(60 * GB, min_free_mb=50 * 1024)
    disk.fill(disk.session("hog"), 20 * MB)
    assert disk.free.bytes > 49 * GB


def test_another_programs_files_stop_nobody():
    disk = Disk(50 * GB)
    large, small = disk.session("large"), disk.session("small")
    disk.write(large, 20 * GB)
    while disk.free.bytes:
        disk.write(None, 100 * MB)
        disk.write(small, 100_000)
    assert disk.stops == []


def test_on_a_nearly_full_laptop_a_session_may_take_half_of_what_is_left():
    disk = Disk(800 * MB)
    disk.fill(mine := disk.session("mine", inherited=5 * GB), 5 * MB)
    assert 390 * MB < mine.taken.bytes < 480 * MB
    assert disk.stops == [("mine", "bytes", False)]


def test_a_stopped_session_that_keeps_the_space_gives_way_to_a_smaller_one():
    disk = Disk(30 * GB)
    disk.fill(disk.session("hog"), 100 * MB)
    builder = disk.session("builder")
    assert not any(disk.write(builder, 50 * MB) for _ in range(100))
    assert disk.stops == [("hog", "bytes", False), ("hog", "bytes", True)]


@pytest.mark.parametrize("each", [10 * MB, 300 * MB])
def test_a_tenant_cannot_drain_the_disk_through_one_session_after_another(each):
    disk = Disk(3 * GB)
    for number in range(3 * GB // each + 10):
        disk.write(disk.session(str(number), "tenant"), each)
        assert disk.free.bytes > 100 * MB


@pytest.mark.parametrize("seed", range(20))
def test_whatever_greedy_sessions_do_space_remains_and_a_modest_one_is_never_stopped(seed):
    chance = random.Random(seed)
    disk = Disk(chance.randrange(1 * GB, 100 * GB))
    modest, greedy = disk.session("modest", inherited=chance.choice([0, 20 * GB])), []
    for number in range(300):
        if not greedy or chance.random() < 0.03:
            greedy.append(disk.session(str(number), chance.choice("abc")))
        disk.write(chance.choice(greedy), chance.choice([MB, 50 * MB, GB, 1000 * GB]))
        assert not disk.write(modest, 50_000)
        assert not disk.level.full, (number, disk.free)
    assert "modest" not in {name for name, _, _ in disk.stops}


def test_what_a_session_wrote_long_ago_is_not_blamed_when_another_program_fills_the_disk():
    disk = Disk(100 * GB)
    disk.write(disk.session("idle"), 3 * GB)
    disk.write(None, 97 * GB - 300 * MB)
    assert disk.stops == []


def test_a_tenant_cannot_have_anothers_files_deleted_by_spreading_its_own():
    disk = Disk(63 * GB)
    disk.write(disk.session("hoard", "greedy"), 40 * GB)
    disk.fill(disk.session("victim"), 50 * MB)
    disk.fill(disk.session("small", "greedy"), 50 * MB)
    assert disk.stops == [("victim", "bytes", False), ("small", "bytes", False)]


@pytest.mark.parametrize("sessions", [1, 10, 200])
def test_an_idle_tenant_that_took_most_of_the_disk_gives_way_to_a_small_one(sessions):
    disk = Disk(63 * GB)
    for number in range(sessions):
        disk.write(disk.session(f"hoard{number}", "greedy"), 60 * GB // sessions)
    builder = disk.session("builder")
    assert not any(disk.write(builder, 50 * MB) for _ in range(100))
    assert disk.stops and all(name.startswith("hoard") and clear for name, _, clear in disk.stops)
    assert len(disk.stops) <= max(1, sessions // 10)


def test_an_idle_tenant_that_took_most_of_the_inodes_gives_way_too():
    disk = Disk(400 * GB, free_files=2_000_000)
    disk.write(disk.session("hoard"), files=1_880_000)
    builder = disk.session("builder")
    assert not any(disk.write(builder, files=1000) for _ in range(150))
    assert disk.stops == [("hoard", "files", True)]


def test_a_newcomer_costs_none_of_several_large_tenants_their_files():
    disk = Disk(63 * GB)
    for name in "abc":
        disk.write(disk.session(name), 20 * GB)
    disk.fill(disk.session("newcomer"), 50 * MB)
    assert disk.stops == [("newcomer", "bytes", False)]


def test_a_tenants_own_work_never_costs_its_idle_session_its_files():
    disk = Disk(63 * GB)
    disk.write(disk.session("idle", "mine"), 60 * GB)
    disk.fill(disk.session("builder", "mine"), 50 * MB)
    assert disk.stops == [("builder", "bytes", False)]


@pytest.mark.parametrize("min_free_mb", [None, 500])
def test_a_file_system_that_reports_no_size_is_not_taken_to_be_full(min_free_mb):
    level = Level.of(Space(Amount(), Amount()), min_free_mb)
    assert level.is_ample and not level.full


async def test_inherited_files_that_were_only_touched_do_not_count_as_taken():
    class Touched:
        free = Amount(500 * MB)

        async def space(self):
            return Space(self.free, Amount(500 * GB))

        async def usage(self, session_id, since_ns):
            return Usage(Amount(5 * GB), Amount(5 * GB))

    meter = Meter(disk := Touched(), None, None)
    await meter.read()
    account = Account("heir", "tenant", 64 * GB, 0, mark=meter.lost)
    disk.free = Amount(440 * MB)
    await meter.measure(account, None)
    assert account.size == 5 * GB
    assert judgement.below_floor([account], meter.level) == []
