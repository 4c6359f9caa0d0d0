"""More changes to a folder than a watcher takes one by one."""

from pathlib import Path

from gateway.sandboxes.mounts.inotify import MOST_HEARD_AT_ONCE

FLOOD = MOST_HEARD_AT_ONCE + 1
_QUEUE = Path("/proc/sys/fs/inotify/max_queued_events")
OVERFLOW = (int(_QUEUE.read_text()) if _QUEUE.exists() else 16_384) + 1


def stir(folder, events):
    """Causes at least that many events, and leaves the folder as it was."""
    here, there = folder / "here", folder / "there"
    here.touch()
    for _ in range(events // 4):
        here.rename(there)
        there.rename(here)
    here.unlink()
