"""When the guard reads the free space and frees caches, on a disk that is only numbers."""

from gateway.core.bounded import MB
from gateway.sandboxes.disk import guard
from gateway.sandboxes.disk.host import HostDisk
from gateway.sandboxes.disk.measures import Amount, Space, Usage
from tests.support.gateway import MIN_FREE_MB, eventually


def test_a_tight_disk_is_watched_closely_between_calls(serve, tmp_path, monkeypatch):
    readings = []

    def tight(path):
        readings.append(path)
        return Space(Amount(800 * MB), Amount(100_000 * MB))

    monkeypatch.setattr(Space, "at", tight)
    monkeypatch.setattr(guard, "_QUIET_S", 3600)
    monkeypatch.setattr(guard, "_BUSY_FOR_S", -1)
    monkeypatch.setattr(guard.DiskGuard, "_begin_freeing_caches", lambda self: None)
    with serve(tmp_path, env={MIN_FREE_MB: "2048"}) as gateway:
        assert gateway.session().bash("echo hi")["status"] == "completed"
        readings.clear()
        eventually(lambda: len(readings) > 10)


def test_caches_go_first_each_time_the_floor_is_passed_during_a_walk(serve, tmp_path, monkeypatch):
    disk = {"free_mb": 10_000, "held_mb": 0, "caches": 2}

    def write(size_mb):
        disk.update(free_mb=disk["free_mb"] - size_mb, held_mb=disk["held_mb"] + size_mb)

    async def walk(self, session_id, since_ns):
        if disk["free_mb"] == 2200:
            write(300)
        return Usage(*[Amount(disk["held_mb"] * MB)] * 2)

    async def free_a_cache(self):
        disk.update(free_mb=10_000, caches=disk["caches"] - 1)
        return True

    monkeypatch.setattr(Space, "at", lambda _: Space(Amount(disk["free_mb"] * MB), Amount(1 << 40)))
    monkeypatch.setattr(HostDisk, "usage", walk)
    monkeypatch.setattr(HostDisk, "free_a_cache", free_a_cache)
    with serve(tmp_path, env={MIN_FREE_MB: "2048"}) as gateway:
        session = gateway.session()
        session.bash("echo hi")
        for left in (1, 0):
            write(7800)
            eventually(lambda left=left: disk["caches"] == left)
            assert session.bash("echo hi")["result"]["content"] == "hi"
        assert not gateway.events(event="session.disk_stopped")
