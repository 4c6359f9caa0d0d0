import os
import queue
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from gateway.host import late_events
from gateway.host.late_events import LateEvents, LateFolderEvents
from tests.support.copies import write

MANY = late_events.FEW_FILES + 1


def listening(top, *folders):
    events = LateFolderEvents(str(top))
    assert events.take(MANY) is None  # What happened before it listened is unknown.
    for folder in ("", *folders):
        events.watch(str(top / folder), folder)
    return closing(events)


def test_an_edit_is_reported_by_the_next_take_however_late_its_event(tmp_path, monkeypatch):
    write(tmp_path, {"a/file": "1", "b/file": "1"})
    heard = LateEvents.on_any_event
    monkeypatch.setattr(LateEvents, "on_any_event", lambda *it: (time.sleep(0.02), heard(*it)))
    with listening(tmp_path, "a", "b") as events:
        write(tmp_path, {"a/file": "2"})
        assert "a" in events.take(MANY)
        assert events.take(MANY) == set()


def test_the_cookie_goes_in_gits_folder_and_leaves_nothing(tmp_path):
    write(tmp_path, {".git/": None})
    os.utime(tmp_path, (0, 0))
    with listening(tmp_path) as events:
        assert events.take(MANY) is not None
    assert (tmp_path.stat().st_mtime, os.listdir(tmp_path / ".git")) == (0, [])


def test_a_small_tree_is_looked_at_whole_and_never_written_to(tmp_path):
    os.utime(tmp_path, (0, 0))
    with closing(LateFolderEvents(str(tmp_path))) as events:
        assert [events.take(late_events.FEW_FILES) for _ in range(2)] == [None, None]
    assert tmp_path.stat().st_mtime == 0


def test_when_no_event_comes_everything_is_looked_at_and_only_one_take_waits(tmp_path, monkeypatch):
    monkeypatch.setattr(LateEvents, "on_any_event", lambda *_: None)
    monkeypatch.setattr(late_events, "COOKIE_WAIT_S", 0.01)
    with listening(tmp_path) as events:
        assert events.take(MANY) is None
        monkeypatch.setattr(late_events, "COOKIE_WAIT_S", 3600)
        assert events.take(MANY) is None


def test_a_root_that_is_replaced_is_looked_at_whole_and_then_followed(tmp_path):
    write(tmp_path, {"top/": None, "other/": None})
    with listening(top := tmp_path / "top") as events:
        top.rename(tmp_path / "old")
        (tmp_path / "other").rename(top)
        assert events.take(MANY) is None
        events.watch(str(top), "")
        write(top, {"new": "1"})
        assert events.take(MANY) in ({""}, None)


class Native(SimpleNamespace):
    """One of FSEvents' own events. Every flag that is not given is off."""

    def __getattr__(self, flag):
        return False


@pytest.fixture
def fsevents(monkeypatch):
    """Runs watchdog's code for macOS. What is put in the list comes slowly, behind a cookie."""
    batches, due = queue.Queue(), []

    class Stream:
        def __init__(self, paths, latency):
            pass

        def run(self, callback, started):
            started()
            while batch := batches.get():
                callback(batch, *[range(len(batch))] * 3)

        def stop(self):
            batches.put(None)

    def touch(folder, name):
        cookie = Native(path=f"{folder}/{name}", is_created=True, is_removed=True)
        batches.put([cookie, *due])
        due.clear()
        return True

    heard = LateFolderEvents._hear
    monkeypatch.setattr(LateFolderEvents, "_hear", lambda *it: (time.sleep(0.01), heard(*it)))
    native = SimpleNamespace(Stream=Stream, NativeEvent=lambda event, *_: event)
    monkeypatch.setitem(sys.modules, "_watchdog_fsevents", native)
    monkeypatch.setattr("watchdog.observers.fsevents._fsevents", native)
    monkeypatch.setattr(late_events, "_new_observer", late_events.fsevents_observer)
    monkeypatch.setattr(late_events, "_touch", touch)
    return due


def test_fsevents_is_heard_of_another_spelling_a_hard_link_and_lost_events(tmp_path, fsevents):
    with listening(tmp_path, "Büro", "other") as events:
        fsevents.append(Native(path=f"{tmp_path}/bu\u0308ro/file", is_modified=True))
        assert events.take(MANY) == {"Büro"}
        fsevents.append(Native(path=f"{tmp_path}/seen", is_modified=True, inode=7))
        fsevents.append(Native(path=f"{tmp_path}/other/link", is_created=True, inode=7))
        assert events.take(MANY) == {"", "other"}
        fsevents.append(Native(path=f"{tmp_path}/other", must_scan_subdirs=True))
        assert events.take(MANY) is None
