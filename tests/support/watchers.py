"""Makes the gateway watch folders as it does on macOS."""

from gateway.host import late_events, system


def watch_through_the_library(monkeypatch, *, cookies=True):
    """With `cookies`, even a small tree relies on events, as a large one does."""
    monkeypatch.setattr(system, "HAS_INOTIFY", False)
    if cookies:
        monkeypatch.setattr(late_events, "FEW_FILES", -1)
