"""Follows the bases, and brings into the copy what has changed and may enter. It blocks."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from gateway.core.bounded import MB
from gateway.core.copies import Labels
from gateway.core.effects import CopyProgress
from gateway.sandboxes.sync.agreement import Agreement
from gateway.sandboxes.sync.base_view import BaseView
from gateway.sandboxes.sync.git import Repositories
from gateway.sandboxes.sync.inbound import Inbound
from gateway.sandboxes.sync.labelling import joined
from gateway.sandboxes.sync.limits import Limits
from gateway.sandboxes.sync.memory import Memory, Table
from gateway.sandboxes.sync.remote_copy import RemoteCopy
from gateway.sandboxes.sync.rules import Rules
from gateway.sandboxes.sync.seeding import Seeder
from gateway.sandboxes.sync.visibility import Visibility
from gateway.sandboxes.trees.scratch_names import in_git_folder
from gateway.sandboxes.trees.stamps import (
    CLOSED,
    SCRATCH,
    folder_state,
    is_file,
    is_folder,
    not_files,
    status_of,
)

# Less than this enters too quickly for anybody to be shown its progress.
_BULK_FILES, _BULK_BYTES = 1000, 50 * MB


@dataclass(frozen=True, slots=True)
class CopySettings:
    # For each base's top, the file that remembers its fixtures.
    fixture_memory: Mapping[str, Path]
    # For each kept workspace's top, the names of its scratch folders.
    kept_scratch: Mapping[str, tuple[str, ...]]
    max_bytes: int
    seed_bytes: int
    undo_bytes: int


class Meter:
    """Counts what enters. Any thread may read `progress`."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._files = self._bytes = self._total_files = self._total_bytes = 0

    def expect(self, files: int, size: int) -> None:
        self._total_files += files
        self._total_bytes += size

    def sent(self, size: int) -> None:
        self._files += 1
        self._bytes += size

    @property
    def progress(self) -> CopyProgress | None:
        if self._total_files < _BULK_FILES and self._total_bytes < _BULK_BYTES:
            return None
        return CopyProgress(
            files=min(self._files, self._total_files),
            total_files=self._total_files,
            bytes=min(self._bytes, self._total_bytes),
            total_bytes=self._total_bytes,
        )


class Entering:
    """After an error, whatever was not finished is taken up again by the next call."""

    def __init__(
        self,
        view: BaseView,
        remote: RemoteCopy,
        memory: Memory,
        agreement: Agreement,
        git: Repositories,
        settings: CopySettings,
    ) -> None:
        self.visibility = Visibility(view, memory)
        self.meter = Meter()
        self.limits = Limits(view, settings.max_bytes)
        # The scratch folders of the bases, and those of the copy.
        self.base_scratch: set[str] = set()
        self.copy_scratch: set[str] = set()
        # Paths to compare with what the copy has, at the next `update`.
        self.due: set[str] = set()
        self.git_due = True
        # The files that only an ask rule or a label keeps out. Any thread may read it.
        self.withheld: frozenset[str] = frozenset()
        # As `Copy.labelled`. Any thread may read it.
        self.labelled: Mapping[str, Labels] = {}
        # The copy has a file under an ask rule. Any thread may read it.
        self.has_asked = False
        self.rules: Rules | None = None
        # The paths that were judged since `Guards` last looked. None until it first does.
        self.judged: set[str] | None = None
        self._view = view
        self._memory = memory
        self._agreement = agreement
        self._git = git
        self._settings = settings
        self._inbound = Inbound(
            view, remote, agreement, self.visibility, self.copy_scratch, self.meter.sent
        )
        seeds: Table[tuple[str, int]] = memory.table("seeds")
        newest: Table[int] = memory.table("newest_seeds")
        unsent: Table[bool] = memory.table("unsent_seeds")
        self.seeder = Seeder(
            view, remote, self.visibility, seeds, newest, unsent, self.meter.expect, self.meter.sent
        )
        self._news: set[str] = set()
        self._git_news: set[str] = set()
        self._hidden: set[str] = set()
        self._told_git: set[str] | None = None

    @property
    def pending(self) -> bool:
        """It does not block."""
        return bool(
            self.due or self.git_due or self._news or self._view.pending or self._git.pending
        )

    def notice(self, rules: Rules, *, landed: Collection[str] = ()) -> None:
        """Learns what changed in the bases, and judges it. Nothing is sent."""
        view, news, first = self._view, self._news, self.rules is None
        if rules is not self.rules and not rules.ignores_case:
            for tree in view.trees:
                tree.require_minding_case()
        view.take_news(news)
        if not (news or rules is not self.rules or self._git.pending):
            return
        index_changed = self._git.pending or any(path.endswith("/index") for path in news)
        self._follow_tracked(view.folders() if first else news, index_changed)
        if first:
            stamps, in_git = view.everything()
            moved = set(filter(view.covers, self._agreement.differing(stamps)))
        else:
            in_git = set(filter(in_git_folder, news))
            moved = news - in_git
            stamps = view.everything()[0] if rules is not self.rules else {}
        self._agreement.moved |= moved
        stamps.update((path, view.stamp(path)) for path in moved if path not in stamps)
        self._judge(rules, stamps, index_changed or first, landed)
        self.due.update(filter(stamps.__contains__, self._agreement.moved))
        self._git_news |= in_git
        self.git_due |= bool(in_git)
        if rules is not self.rules:
            self._git.obey(rules, self.visibility.labelling)
            self.git_due = True
        self.rules, self._news = rules, set()

    def review(self, changed: Mapping[str, bytes] | None = None) -> None:
        """Finds what has become hidden or visible."""
        visibility = self.visibility
        relinked = visibility.find_hard_links(changed or {})
        if visibility.labelling.files and self._label_if_seen({*(changed or ()), *relinked}):
            visibility.find_hard_links({})
        hidden = visibility.hidden()
        self.due |= hidden ^ self._hidden
        self._hidden = hidden
        self.withheld = frozenset(filter(visibility.would_enter, hidden))
        self.has_asked = visibility.shows_asked()
        files = visibility.labelling.files.items()
        self.labelled = {k: v for k, v in files if k in self.withheld or k not in hidden}

    def update(self, *, record_entries: bool) -> None:
        """Sends what `notice` found. With `record_entries`, a command may overwrite it."""
        agreement = self._agreement
        # The sandbox's own change to a path is taken first, unless the path must be hidden.
        due = [path for path in self.due if path not in agreement.ahead or self._must_go(path)]
        try:
            if due:
                hidden = None if self._hidden == self._told_git else self._hidden
                self._git.clear_the_way(self._git_news, hidden)
                self._send(due, record_entries)
            self.due.clear()
            self._update_git()
        finally:
            self.meter.reset()
            self._memory.save()

    def _label_if_seen(self, changed: set[str]) -> bool:
        """A file that the copy already has may gain a label, from a new rule or a new name."""
        agreement, visibility, view = self._agreement, self.visibility, self._view
        if not (labelled := list(filter(visibility.awaits_label, changed))):
            return False

        def given(path: str) -> bytes:
            base, copy = agreement.of(path)
            # If the user saves over what has just landed, only the copy's stamp is the sandbox's.
            own = visibility.is_own(path, base) or visibility.is_own(path, copy)
            return base if copy and is_file(base) and not own else b""

        renamed = {_identity(stamp) for stamp in map(given, agreement.moved) if stamp}
        seen = [path for path in labelled if given(path) or _identity(view.stamp(path)) in renamed]
        visibility.labelling.expose(joined(visibility.labelling.files[path] for path in seen))
        return bool(seen)

    def _must_go(self, path: str) -> bool:
        return self.visibility.hides(path) and bool(self._agreement.of(path)[0])

    def _send(self, due: list[str], record_entries: bool) -> None:
        agreement, view = self._agreement, self._view
        self.limits.check_entering(due)
        due += self._inbound.along_with(due)
        enters = self._inbound.enters
        stamps = {path: stamp if enters(path, stamp := view.stamp(path)) else b"" for path in due}
        sizes = [status_of(each).size for each in stamps.values() if each and not is_folder(each)]
        self.meter.expect(len(sizes), sum(sizes))
        for path in agreement.moved.intersection(due) if record_entries else ():
            agreement.entered.put(path, time.time_ns())
        agreement.underway.put("sent", stamps)
        self._memory.save()
        self._inbound.send(stamps)
        agreement.underway.drop("sent")
        agreement.moved = set(agreement.moved)  # An emptied set stays large, and slow to go over.
        self._hidden = self.visibility.hidden()

    def _update_git(self) -> None:
        lacking = self._hidden
        if lacking != self._told_git or self.git_due or self._git.pending:
            self._git.bring_in(self._git_news, None if lacking == self._told_git else lacking)
            self._git_news, self._told_git, self.git_due = set(), lacking, False

    def _judge(
        self, rules: Rules, changed: dict[str, bytes], index_changed: bool, landed: Collection[str]
    ) -> None:
        visibility, secrets = self.visibility, self.visibility.secrets()
        judged = visibility.judge(rules, changed)
        if self.judged is not None:
            self.judged.update(judged)
        if (
            index_changed
            or secrets != visibility.secrets()
            or any(map(judged.__contains__, secrets))
        ):
            secrets = visibility.secrets()
            ours = [path for path in secrets if path in landed]
            visibility.fixtures = frozenset(self._git.fixtures(secrets, ours))
        closed = (path for path in not_files(judged) if folder_state(judged[path]) == CLOSED)
        visibility.unreadable.update(closed, filter(judged.get, self._view.excluded))
        self.review(judged)
        visibility.relinked.clear()

    def _follow_tracked(self, changed: set[str], index_changed: bool) -> None:
        """A folder in which git tracks something is no scratch folder, whatever its name."""
        view = self._view
        while True:
            self.base_scratch -= changed
            new = {path for path in changed if folder_state(view.stamp(path)) == SCRATCH}
            self.base_scratch |= new
            asked = self.base_scratch if index_changed else new
            if not (tracked := self._git.tracked_in_base(asked) if asked else ()):
                return
            view.follow(tracked)
            changed, index_changed = set(tracked), False
            view.take_news(changed)
            self._news |= changed


def _identity(stamp: bytes) -> tuple[int, int, int]:
    """What a rename leaves the same."""
    status = status_of(stamp)
    return status.inode, status.size, status.mtime_ns
