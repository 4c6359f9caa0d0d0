"""Looks outside the copy for a file that a trial must not be able to read."""

from __future__ import annotations

import os
import stat

from runner import SCRATCH, Json
from runner.path_pattern import PathPattern, PatternIndex
from runner.paths import is_within

# The search holds up the runner's loop.
_MAX_ENTRIES = 10_000


def find_unreadable(setup: Json) -> str | None:
    """A file that matches, or else a place that could not be searched to the end."""
    searches: dict[str, list[PathPattern]] = {}
    for fields in setup["trial_unreadable"]:
        pattern = PathPattern(**fields)
        # A rule that reaches as widely as `/` is looked for only where commands can write.
        areas = [area for area in (setup["home"], SCRATCH) if is_within(area, pattern.root)]
        for root in areas or [pattern.root]:
            searches.setdefault(root, []).append(pattern)
    room = _MAX_ENTRIES
    for root, patterns in searches.items():
        index, waiting = PatternIndex(patterns), [root]
        while waiting:
            path = waiting.pop()
            if path in (setup["workspace_link"], setup["workspace_mount"]):
                continue
            try:
                # A rule for `~/.ssh/**` covers what is there even if `~/.ssh` is a link.
                if stat.S_ISDIR(os.stat(path, follow_symlinks=path == root).st_mode):
                    with os.scandir(path) as entries:
                        inside = [entry.path for _, entry in zip(range(room + 1), entries)]
                    room -= len(inside)
                    waiting += inside
                elif index.matches(path) and not _is_sealed(path):
                    return path
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                if not _is_sealed(path):
                    return path
            if room < 0:
                return root
    return None


def _is_sealed(path: str) -> bool:
    """A mask: no command can open it, or change its mode."""
    try:
        return not os.lstat(path).st_mode & 0o777 and bool(os.statvfs(path).f_flag & os.ST_RDONLY)
    except OSError:
        return False
