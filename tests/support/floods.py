"""More changes to a folder than a watcher takes one by one."""

from pathlib import Path

from gateway.sandboxes.mounts.inotify import MOST_HEARD_AT_ONCE

FLOOD = MOST_HEARD_AT_ONCE + 1
OVERFLOW = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1


def stir(folder, events):
    """Causes at least that many events, and leaves the folder as it was."""
    here, there = folder / "here", folder / "there"
    here.touch()
    for _ in range(events // 4):
        here.rename(there)
        there.rename(here)
    here.unlink()
