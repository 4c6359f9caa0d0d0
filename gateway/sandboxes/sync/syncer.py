"""One copy, for as long as one runner is attached to it. It blocks, one thread at a time."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from gateway.core.changes import FileChange, Snapshot, Version
from gateway.core.requirements import Requirement
from gateway.core.trials import NeedsFullRun
from gateway.sandboxes.disk.measures import FILE_BYTES
from gateway.sandboxes.sync import wording
from gateway.sandboxes.sync.agreement import Agreement
from gateway.sandboxes.sync.base_tree import Base, BaseTrees
from gateway.sandboxes.sync.base_view import BaseView
from gateway.sandboxes.sync.entering import CopySettings, Entering
from gateway.sandboxes.sync.git import FrozenRepositories, Repositories
from gateway.sandboxes.sync.guards import Guards
from gateway.sandboxes.sync.listing import Listing
from gateway.sandboxes.sync.memory import Memory, Table
from gateway.sandboxes.sync.outbound import Freezer, Frozen
from gateway.sandboxes.sync.remote_copy import Exchange, RemoteCopy
from gateway.sandboxes.sync.rules import Rules
from gateway.sandboxes.sync.scratch_notes import ScratchNotes
from gateway.sandboxes.sync.snapshots import snapshot_of
from gateway.sandboxes.sync.sorting import Sorted, Sorter
from gateway.sandboxes.trees.stamps import (
    LISTED,
    folder_state,
    is_file,
    is_folder,
    is_link,
    status_of,
)
from gateway.store.contents import Contents


@dataclass(frozen=True, slots=True)
class Scope:
    """The arguments of `Copy.take`."""

    since: int | None = None
    only: Sequence[str] = ()
    pre_judged: Collection[str] = ()
    trial: bool = False


@dataclass(frozen=True, slots=True)
class Take:
    snapshot: Snapshot
    frozen: Frozen
    paths: Sorted
    with_git: bool
    uploaded: bool


class Syncer:
    """Methods raise Unavailable or OSError, and may then be called again."""

    def __init__(
        self,
        bases: Sequence[Base],
        trees: BaseTrees,
        exchange: Exchange,
        memory: Memory,
        contents: Contents,
        settings: CopySettings,
    ) -> None:
        self.view = view = BaseView(trees, bases)
        self.agreement = Agreement(memory)
        self._memory = memory
        self._contents = contents
        self._settings = settings
        self._remote = remote = RemoteCopy(exchange, view.tops, bases[0].max_files)
        self.git = Repositories(
            view.trees, trees, remote, contents, memory, settings.fixture_memory
        )
        self.entering = Entering(view, remote, memory, self.agreement, self.git, settings)
        self.labelling = self.entering.visibility.labelling
        self.guards = Guards(view, remote, self.agreement, self.entering)
        self.scratch_notes = ScratchNotes(
            view, self.entering.base_scratch, self.entering.copy_scratch
        )
        self._listing = Listing(view, remote, self.agreement, self.entering, self.scratch_notes)
        self._seal: Table[int] = memory.table("seal")
        self._sandbox: Table[str] = memory.table("sandbox")
        self._doubt: Table[str] = memory.table("doubt")
        self._seeds_judged_by: Rules | None = None

    def close(self) -> None:
        self.git.close()
        self.view.close()

    @property
    def has_changes(self) -> bool:
        return bool(self.agreement.ahead or self._listing.git_ahead)

    @property
    def is_busy(self) -> bool:
        return self.git.is_busy()

    def sandbox_boot(self) -> str:
        """Tells one start of the sandbox's machine from the next. Empty if it cannot."""
        return self._remote.clock().boot_id

    def attach(
        self,
        rules: Rules,
        *,
        reset: bool,
        inherited: bool,
        emptied: bool = False,
        settled: bool = False,
    ) -> bool:
        """Lists both sides. With `reset`, the copy's untaken changes are dropped.

        An `inherited` copy is new to this session, and also loses what stayed in the sandbox. A
        `settled` one should have no untaken changes. Returns whether the copy had lost its files,
        in which case it is reset too.
        """
        agreement, entering, view = self.agreement, self.entering, self.view
        sealed_ns = 0 if emptied else self._seal.get("at_ns", 0)
        self._seal.drop_all()
        self._memory.save()
        self._remote.open(view.bases, emptied=emptied, sealed_ns=sealed_ns)
        entering.copy_scratch.clear()
        entering.notice(rules)
        agreement.recover_taken(view.stamp)
        missing = set() if sealed_ns else {*filter(view.covers, agreement.paths())}
        agreement.ahead.clear()
        self._listing.absorb(self._remote.changes(), missing)
        if sealed_ns and self._remote.count < agreement.count_in_copy():
            self._listing.followed.clear()  # It lost files after it was sealed: list them all.
            return self.attach(rules, reset=reset, inherited=inherited, settled=settled)
        agreement.ahead |= {path: b"" for path in missing if agreement.of(path)[1]}
        new_sandbox = self._remote.server != self._sandbox.get("id", "")
        lost = new_sandbox and self._has_lost(missing, settled=settled)
        reset, inherited = reset or lost, inherited or lost
        agreement.recover_sent()
        for path, stamp in list(agreement.ahead.items()) if reset else ():
            agreement.reject(path, stamp)
        for path in agreement.unlike() if inherited else ():
            agreement.stale.put(path, True)
        entering.due |= set(filter(view.covers, agreement.behind()))
        self._listing.git_ahead = self.git.attach(reset=reset)
        self._sandbox.put("id", self._remote.server)
        self._memory.save()
        return lost

    def _has_lost(self, missing: Collection[str], *, settled: bool) -> bool:
        """Whether files went while no sandbox had the copy, as when its volume is removed.

        If a call was cut short, its own deletions are still to be taken. Then only a tree that
        has none of its files left is lost.
        """
        agreement, git = self.agreement, self.git.copied
        gone = {*missing, *(path for path in git if path not in self._remote.git_files)}
        if not gone:
            return False
        stamps = ((path, agreement.of(path)[1]) for path in agreement.paths())
        files = [*git, *(path for path, stamp in stamps if stamp and not is_folder(stamp))]
        trees = [[path for path in files if path.startswith(f"{top}/")] for top in self.view.tops]
        if settled:
            return any(not gone.isdisjoint(tree) for tree in trees)
        return any(gone.issuperset(tree) for tree in trees if tree)

    def seed(self, rules: Rules) -> list[str]:
        entering = self.entering
        folders = [path for path in entering.base_scratch if not entering.visibility.hides(path)]
        try:
            return entering.seeder.seed(
                rules, folders, entering.copy_scratch, self._settings.seed_bytes
            )
        finally:
            entering.meter.reset()
            self._memory.save()

    def update(self, rules: Rules, *, during_call: bool) -> None:
        entering = self.entering
        entering.notice(rules)
        if self._seeds_judged_by not in (None, rules):
            entering.seeder.withdraw(rules)
        self._seeds_judged_by = rules
        if entering.due and (ordinary := self._listing.no_longer_scratch()):
            self._listing.follow(ordinary)
        entering.update(record_entries=during_call)

    def admit(self, paths: Iterable[str], met: Requirement) -> None:
        for path in paths:
            self.entering.visibility.admit(path, met)
        self._memory.save()
        self.entering.review()

    def hide_asked(self, rules: Rules, *, hidden: bool) -> None:
        """Takes the files under an ask rule out of the copy, or puts them back. It updates too."""
        self.entering.visibility.in_trial = hidden
        self.entering.review()
        self.update(rules, during_call=False)

    def discard(self, written: Collection[str] | None) -> bool:
        """Has the next `update` revert a trial's changes, as the last `poll` found them.

        Without `written` that is all of them. A trial can get round that list, so a change is left
        for a job only if it will be judged. Returns whether a job's change may have gone too.
        """
        agreement, listed = self.agreement, frozenset(written or ())

        def is_listed(path: str) -> bool:
            return written is None or not listed.isdisjoint((path, *self.view.folders_above(path)))

        doomed = [
            path
            for path, stamp in agreement.ahead.items()
            if is_listed(path) or (stamp and not is_file(stamp) and folder_state(stamp) != LISTED)
        ]
        for path in doomed:
            agreement.reject(path, agreement.ahead[path])
        self.entering.due |= set(filter(self.view.covers, agreement.behind()))
        git_ahead = self._listing.git_ahead
        # Even `git status` writes the index.
        in_git = (path for path in git_ahead if written is None or not _is_index(path))
        reverts_git = any(map(is_listed, in_git)) or self.git.may_be_steered(git_ahead)
        if reverts_git:
            self.git.discard(git_ahead)
            self._listing.git_ahead, self.entering.git_due = set(), True
        self._memory.save()
        return reverts_git or (written is None and bool(doomed))

    def poll(self, *, everything: bool = False, to_read: str | None = None) -> bool:
        """Lists the copy's changes. Returns whether there were new ones."""
        return self._listing.absorb(self._remote.changes(everything=everything, to_read=to_read))

    def recheck(self, files: int) -> None:
        """Has the next `update` and `poll` look again at this many files, on each side."""
        self._remote.recheck(files)
        for tree in self.view.trees:
            tree.look_again_in_turn(files)

    def seal(self) -> None:
        """For a copy in which no process is left: lets the next runner trust what is agreed."""
        now_ns = self._remote.clock().now_ns
        self.poll()
        if not (self.has_changes or self.agreement.underway):
            self._seal.put("at_ns", now_ns)
            self._memory.save()

    def freeze(self, rules: Rules, scope: Scope) -> Take | None:
        """Takes what the last `poll` found. None if it all comes to nothing."""
        agreement, visibility = self.agreement, self.entering.visibility
        self.entering.notice(rules)
        self._remote.outflow.begin(rules.require_room)
        with_git = not scope.only
        repositories = FrozenRepositories()
        if not scope.only:
            repositories = self.git.freeze(self._listing.git_ahead, scope.since)
            changed = self._all_changed(rules, git_changed=bool(repositories.changes))
        else:
            own = [each for path in scope.only for each in (path, *self.view.folders_above(path))]
            changed = {path: agreement.ahead[path] for path in own if path in agreement.ahead}
        tracked = self.git.tracked_in_copy
        sorter = Sorter(
            self.view, agreement, visibility, rules, tracked, self._settings.kept_scratch
        )
        paths = sorter.sort(changed, pre_judged=scope.pre_judged)
        self.entering.limits.check_leaving(paths.leaving)
        # An empty file or a folder takes an inode, and a small file a whole block.
        added = sum(1 for path, new in paths.leaving.items() if new and not self.view.stamp(path))
        self._remote.outflow.spend(added * FILE_BYTES)
        files = filter(is_file, paths.leaving.values())
        self._remote.outflow.expect(sum(status_of(stamp).size for stamp in files))
        freezer = Freezer(
            self.view,
            self._remote,
            agreement,
            visibility,
            self._contents,
            self._settings.undo_bytes,
        )
        frozen = freezer.freeze(paths, scope.since)
        self._check_links(frozen.changes.values())
        told = {path: why for path, why in paths.staying.items() if path in agreement.ahead}
        if scope.trial:
            # What stays in the sandbox is shown to nobody, and later commands would act on it.
            replaced = (path for path in told if all(map(_is_content, agreement.of(path))))
            unseen = self.git.staying(self._listing.git_ahead) or min(replaced, default=None)
            if why := wording.not_for_a_trial(told, unseen, with_changes=bool(frozen.changes)):
                raise NeedsFullRun(why)
        for path in paths.staying:
            agreement.accept(path, changed[path])
            agreement.stale.drop(path)
        for path, base in frozen.matching.items():
            agreement.agree(path, base, frozen.stamps[path])
        bases = {base.top: base.folder for base in self.view.bases}
        snapshot = snapshot_of(frozen, repositories, paths, told, bases, self.entering, self.git)
        take = Take(snapshot, frozen, paths, with_git, bool(scope.pre_judged))
        if frozen.changes or repositories != FrozenRepositories() or take.snapshot.notes:
            return take
        self.settle(rules, take, landed=True)
        return None

    def recorded(self, take: Take, recorded: bool, if_stored: str | None = None) -> None:
        """With `if_stored`, it holds only if the database comes to have that change set."""
        if recorded:
            stamps = {path: take.frozen.stamps[path] for path in take.frozen.changes}
            self.agreement.underway.put("taken", stamps)
        else:
            self.agreement.underway.drop("taken")
        self.git.recorded(recorded and take.with_git)
        if if_stored:
            self._doubt.put("set", if_stored)
        else:
            self._doubt.drop_all()
        self._memory.save()

    def resolve_doubt(self, is_stored: Callable[[str], bool]) -> None:
        """Before `attach`: changes whose set was never committed are still to be taken."""
        if (set_id := self._doubt.get("set")) and not is_stored(set_id):
            self.agreement.underway.drop("taken")
            self.git.recorded(False)
        self._doubt.drop_all()

    def settle(self, rules: Rules, take: Take, *, landed: bool) -> None:
        """What the base now has is agreed. The rest is reverted by the next `update`."""
        agreement, entering, frozen = self.agreement, self.entering, take.frozen
        for path in frozen.changes:
            agreement.reject(path, frozen.stamps[path])
        for path in () if landed else frozen.matching:
            if self.view.stamp(path) and not frozen.stamps[path]:  # A folder that the base kept.
                agreement.reject(path, b"")
        entering.due |= set(filter(self.view.covers, agreement.behind()))
        agreement.underway.drop("taken")
        if take.with_git:
            self.git.settle(landed=landed, rebuild=take.uploaded and bool(rules.labels))
            entering.git_due |= bool(self._listing.git_ahead)
            self._listing.git_ahead = set()
        if landed:
            entering.visibility.note_landed(frozen.changes.values(), take.paths.asked)
        entering.notice(rules, landed=frozen.changes if landed else ())
        for path, change in frozen.changes.items():
            base, kept = self.view.stamp(path), path in take.paths.scratch
            if take.uploaded and entering.visibility.awaits_label(path):
                continue  # It leaves the copy again, and no program has read it.
            if (landed or kept) and _holds(base, change.after):
                agreement.agree(path, base, frozen.stamps[path])
                if not entering.visibility.hides(path):
                    entering.due.discard(path)
            elif kept or (landed and is_folder(base) and not change.after):
                agreement.agree(path, base, frozen.stamps[path])
                agreement.accept(path, frozen.stamps[path])
                entering.due.discard(path)
        self._memory.save()

    def _all_changed(self, rules: Rules, *, git_changed: bool) -> dict[str, bytes]:
        """Includes what stayed in the sandbox until git came to track it."""
        agreement, scratch = self.agreement, self.entering.copy_scratch
        unfollowed = self._listing.no_longer_scratch()
        if git_changed and (others := scratch - self._listing.followed):
            unfollowed |= self.git.tracked_in_copy(others)
        if unfollowed:
            self.view.follow(unfollowed)
            self.entering.notice(rules)
            self._listing.follow(unfollowed)
            self._agree_on_seeds()
        own = agreement.only_in_copy() if git_changed else []
        own = [path for path in own if not is_folder(agreement.of(path)[1])]
        tracked = self.git.tracked_in_copy(own) if own else ()
        return {path: agreement.of(path)[1] for path in tracked} | agreement.ahead

    def _agree_on_seeds(self) -> None:
        """The copy's file began as the base's, so editing it conflicts with nobody."""
        agreement = self.agreement
        for path, copy in list(agreement.ahead.items()):
            base = self.view.stamp(path)
            if not any(agreement.of(path)) and self.entering.seeder.has_sent(path, base):
                agreement.agree(path, base, base)
                agreement.ahead[path] = copy

    def _check_links(self, changes: Collection[FileChange]) -> None:
        links = self.entering.visibility.links
        relinked: dict[str, str | None] = {c.path: None for c in changes if c.path in links.targets}
        for change in changes:
            if change.after and change.after.kind == "link":
                relinked[change.path] = os.fsdecode(self._contents.read(change.after.digest))
        links.check_landing([each.path for each in changes if not each.before], relinked)


def _holds(stamp: bytes, version: Version | None) -> bool:
    """Whether the base still has what landed. Any save since would have set another time."""
    if not stamp or version is None:
        return not stamp and version is None
    if version.kind == "folder":
        mode = status_of(stamp).mode & 0o777 | 0o700
        return folder_state(stamp) == LISTED and mode == version.mode
    status, same_kind = status_of(stamp), is_link(stamp) == (version.kind == "link")
    same = (status.mode & 0o777, status.size) == (version.mode, version.size)
    return same_kind and same and status.mtime_ns == version.mtime_ns


def _is_content(stamp: bytes) -> bool:
    return is_file(stamp) or is_link(stamp)


def _is_index(path: str) -> bool:
    return path.endswith(("/index", "/index.lock", "/.git"))
