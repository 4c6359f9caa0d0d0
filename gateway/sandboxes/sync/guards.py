"""Keeps a copy's guarded paths the same as the base's while hooks run. It blocks.

A hook's script is an ordinary file in the copy, where any process could rewrite it. So before a
hook runs, what differs from the base is put back, and whatever is touched until it ends is noted.
"""

import re
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from gateway.sandboxes.sync.agreement import Agreement
from gateway.sandboxes.sync.base_view import BaseView
from gateway.sandboxes.sync.entering import Entering
from gateway.sandboxes.sync.inbound import entry_of
from gateway.sandboxes.sync.remote_copy import RemoteCopy, Write
from gateway.sandboxes.trees.descent import Descent
from gateway.sandboxes.trees.scratch_names import in_git_folder
from gateway.sandboxes.trees.stamps import (
    LISTED,
    SCRATCH,
    folder_state,
    is_file,
    is_folder,
    is_link,
    stamp_of,
    status_of,
)
from gateway.sandboxes.trees.tripwire import FOLDER, UNKNOWN, States

_TRIES = 3
# Hooks write these, and do not run them.
_LOG = re.compile(r"\.log\Z|/logs/[^/]+\.(?:json|jsonl|txt)\Z")


@dataclass(eq=False, slots=True)
class Window:
    """One run of a hook."""

    # Guarded paths that were touched, and folders above them that were moved.
    touched: set[str] = field(default_factory=set)


class Guards:
    """Methods raise Unavailable or OSError, and may then be called again.

    Git's own folder is left out: its config and hooks are the sandbox's to use.
    """

    def __init__(
        self, view: BaseView, remote: RemoteCopy, agreement: Agreement, entering: Entering
    ) -> None:
        # Any thread may remove one.
        self.windows: set[Window] = set()
        # What was put back, until the caller clears it.
        self.restored: set[str] = set()
        self._view = view
        self._remote = remote
        self._agreement = agreement
        self._entering = entering
        self._states = States(unshared=False)
        self._guarded: set[str] = set()
        # The base's stamp for each guarded path that the copy should have, and for each step on
        # the way to one. It is empty for a base's top.
        self._expected: dict[str, bytes] = {}
        self._seeded: set[str] = set()
        # The runner's tripwire is set on paths that were the same as the base's, logs aside.
        self._sound = False
        self._logs_changed = False

    def open(self, window: Window, update: Callable[[], None]) -> None:
        """If something will not stay as the base has it, the window starts with it touched."""
        self._listen()
        window.touched = self._put_right(update)
        self.windows.add(window)

    def close(self, window: Window, update: Callable[[], None]) -> None:
        """The last to close puts back what the hooks changed, which could never land."""
        self._listen()
        self.windows.discard(window)
        if not self.windows:
            self._sound &= not self._logs_changed
            self._put_right(update)

    def _listen(self) -> None:
        """An event is never asked for twice, so a failure counts as the worst."""
        touched = set(self._view.tops)
        try:
            touched = self._remote.touched() if self._expected else set()
        finally:
            touched = {each for each in touched if each in self._expected or self._guards(each)}
            logs = set(filter(self._is_log, touched))
            self._logs_changed |= bool(logs)
            self._sound &= touched == logs
            for window in tuple(self.windows):
                window.touched |= touched - logs

    def _put_right(self, update: Callable[[], None]) -> set[str]:
        """Returns what still differs."""
        self._follow_base()
        wrong: set[str] = set()
        for _ in range(0 if self._sound else _TRIES):
            update()
            if self.windows:  # Or the next window would hear of what was last put back.
                self._listen()
            self._follow_base()
            differing = self._compare()
            wrong = {path for path in differing if not self._is_log(path)}
            # A hook that is running may be about to write to its log.
            self._restore(wrong if self.windows else differing)
            self._logs_changed = bool(self.windows) and differing != wrong
            self.restored |= wrong
            for window in tuple(self.windows):
                window.touched |= wrong
            if not wrong:
                self._sound = True
                break
        return wrong

    def _follow_base(self) -> None:
        entering, view = self._entering, self._view
        judged, entering.judged = entering.judged, set()
        for path in (path for path, _ in view.entries()) if judged is None else judged:
            stamp = view.stamp(path)
            inside = folder_state(stamp) == SCRATCH and self._guards(f"{path}/*")
            if stamp and (inside or self._guards(path)):
                self._guarded.add(path)
                self._sound = False
            elif path in self._guarded or path in self._expected:
                self._guarded.discard(path)
                self._sound = False

    def _guards(self, path: str) -> bool:
        rules, links = self._entering.rules, self._entering.visibility.links
        if rules is None or in_git_folder(path) or path in self._view.excluded:
            return False
        return any(map(rules.guards, (path, *links.aliases(path))))

    def _is_log(self, path: str) -> bool:
        if path.endswith("/logs"):
            return path not in self._expected
        return bool(_LOG.search(path)) and not is_folder(self._expected.get(path))

    def _compare(self) -> set[str]:
        """Sets the tripwire, and returns the paths that are not as the base has them."""
        self._expected = expected = self._in_base()
        folders = {path for path, stamp in expected.items() if not stamp or is_folder(stamp)}
        found = self._remote.set_tripwire(
            folders, expected.keys() - folders, afresh=not self.windows
        )
        differing = {path for path in found if path not in expected and self._guards(path)}
        with self._view.descents() as descent_to:
            for path in sorted(expected):
                state = FOLDER if path in folders else self._state(descent_to(path), path)
                if state == UNKNOWN or state != found.get(path):
                    differing.add(path)
        return differing

    def _state(self, descent: Descent, path: str) -> str:
        try:
            return self._states.of(descent, path)[1]
        except OSError:
            return UNKNOWN

    def _in_base(self) -> dict[str, bytes]:
        view, entering = self._view, self._entering
        links = entering.visibility.links
        ways = map(links.steps, self._guarded.intersection(links.targets))
        paths = self._guarded | {step for way in ways for step in way if not in_git_folder(step)}
        paths.update([folder for path in paths for folder in view.folders_above(path)])
        expected, self._seeded = dict.fromkeys(view.tops, b""), set()
        for path in sorted(paths.difference(view.tops)):
            stamp = view.stamp(path)
            if entering.visibility.hides(path) or path.rpartition("/")[0] not in expected:
                continue
            if is_file(stamp) or is_link(stamp) or folder_state(stamp) == LISTED:
                expected[path] = stamp
            elif path in self._guarded and folder_state(stamp) == SCRATCH:
                expected |= self._seed_of(path, stamp)
        return expected

    def _seed_of(self, folder: str, stamp: bytes) -> Mapping[str, bytes]:
        """Python's cache is not worth putting back, so it is only ever removed."""
        seeder, rules = self._entering.seeder, self._entering.rules
        if rules is None or folder not in seeder.seeds or folder.endswith("/__pycache__"):
            return {}
        found = {folder: stamp}
        for path, status in seeder.contents(rules, folder).items():
            if "/__pycache__/" not in f"{path}/":
                found[path] = stamp_of(status)
        self._seeded.update(found)
        return found

    def _restore(self, paths: Collection[str]) -> None:
        expected, in_order = self._expected, sorted(set(paths).difference(self._view.tops))
        folders = [path for path in in_order if is_folder(expected.get(path))]
        others = [path for path in in_order if not is_folder(expected.get(path))]
        self._send(folders)  # First, since one may have been closed to its owner.
        list(self._remote.write((Write("remove_tree", p, None) for p in others), watched=False))
        self._send([path for path in others if path in expected])

    def _send(self, paths: list[str]) -> None:
        for seeded in (False, True):
            stamps: dict[str, bytes] = {}
            writes = self._writes([p for p in paths if (p in self._seeded) == seeded], stamps)
            for path, written in self._remote.write(writes, watched=not seeded):
                if written and not seeded:
                    self._agreement.agree(path, stamps[path], written)

    def _writes(self, paths: list[str], stamps: dict[str, bytes]) -> Iterator[Write]:
        """Adds to `stamps` the base's stamp for each."""
        with self._view.descents() as descent_to:
            for path in paths:
                stamps[path] = listed = self._expected[path]
                if is_folder(listed):
                    mode = stat.S_IMODE(status_of(listed).mode) & 0o777 | stat.S_IRWXU
                    yield Write("folder", path, None, mode)
                    continue
                user = self._view.tree_of(path).base.user
                with suppress(OSError):  # It has just changed, and the next try has it.
                    for now, write in entry_of(descent_to(path), path, None, is_link(listed), user):
                        if self._entering.visibility.was_judged(path, listed, now):
                            stamps[path] = stamp_of(now)
                            yield write
