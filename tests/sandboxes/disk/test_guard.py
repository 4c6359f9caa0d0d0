"""How often the free space is read, on a disk whose free space the test states."""

from gateway.core.bounded import MB
from gateway.sandboxes.disk import guard
from gateway.sandboxes.disk.measures import Amount, Space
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
