"""Stands in for what the runner takes from Linux, so that it can run in a test on macOS."""

import os
from contextlib import suppress

from gateway.host import system
from gateway.sandboxes.trees import copy_server
from gateway.sandboxes.trees.stamps import STAGING_PREFIX, stamp_of
from gateway.sandboxes.trees.tripwire import FOLDER, UNKNOWN, States, Tripwire


class ListingTripwire(Tripwire):
    """It compares listings, so it misses a name that came and went in between."""

    def __init__(self):
        super().__init__()
        self._states, self._listings = States(unshared=False), {}

    def clear(self):
        super().clear()
        self._listings = {}

    def watch_folder(self, descent, path):
        if (listing := _listing(descent, path)) is None:
            return [(path, UNKNOWN)]
        self._listings.setdefault(path, listing)
        return [*((each, UNKNOWN) for each in listing), (path, FOLDER)]

    def touched(self, descent_of):
        found = super().touched(descent_of)
        for path, before in self._listings.items():
            self._listings[path] = now = _listing(descent_of(path), path) or {}
            found.update(each for each, _ in before.items() ^ now.items())
        return found


def _listing(descent, path):
    with suppress(OSError), os.scandir(descent.folder(path)) as entries:
        return {
            f"{path}/{each.name}": stamp_of(each.stat(follow_symlinks=False))
            for each in entries
            if not each.name.startswith(STAGING_PREFIX)
        }
    return None


def stand_in_for_linux():
    if not system.IS_LINUX:
        os.O_PATH, os.listxattr = os.O_RDONLY, lambda file: []
        copy_server.Tripwire = ListingTripwire
