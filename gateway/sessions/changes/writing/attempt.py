"""One call to apply a change set, from wherever its journal says that the last one stopped."""

import os
from collections.abc import Callable
from contextlib import suppress

import structlog

from gateway.core.changes import ChangeSet, NotApplied, Version, name_is_taken
from gateway.host.system import FEW
from gateway.sessions.changes.git import updating
from gateway.sessions.changes.writing.journal import Journal, Phase
from gateway.sessions.changes.writing.paths import named, parent_of
from gateway.sessions.changes.writing.plan import Plan, Step, Survey, changed_meanwhile, is_folder
from gateway.sessions.changes.writing.swaps import Swaps
from gateway.sessions.changes.writing.tree import Tree
from gateway.store.contents import Contents, pieces_of

log = structlog.get_logger()


class Attempt:
    """It runs under the lock of the set's bases."""

    def __init__(
        self, changes: ChangeSet, tree: Tree, contents: Contents, journal: Journal
    ) -> None:
        self._changes, self._tree, self._contents, self._journal = changes, tree, contents, journal
        self._swaps = Swaps(tree, contents, journal.key)

    def run(self) -> None:
        journal = self._journal
        journal.load()
        if journal.phase is Phase.DONE:
            return
        self._tree.unlocked.update(journal.unlocked)
        self._swaps.find_slots(journal.plan.steps)
        if journal.phase in (Phase.STAGING, Phase.REVERTING):
            self._roll_back()
        try:
            if journal.phase is None:
                self._prepare()
                self._land(self._swaps.take)
            elif journal.phase is not Phase.LANDED:
                self._land(self._swaps.resume)
        except Exception:
            if journal.phase is not Phase.LANDED:
                self._roll_back()
                raise
            log.exception("change_set_not_tidied", change_set=self._changes.id)
        try:
            self._tidy()
        except (OSError, NotApplied):
            # It has landed, so the caller must not hear that it failed.
            log.exception("change_set_not_tidied", change_set=self._changes.id)

    def _prepare(self) -> None:
        survey = Survey(self._tree, self._changes.files)
        if survey.collisions:
            raise NotApplied(name_is_taken(named(sorted(survey.collisions))))
        if survey.conflicts:
            raise changed_meanwhile(survey.conflicts)
        plan = survey.plan
        self._require_rights(plan)
        self._journal.note_plan(plan)
        few = len(plan.steps) <= FEW
        for step in plan.steps:
            if step.before and step.before.digest and self._changes.undoable:
                self._store(step.path, step.before)
            if step.after:
                self._swaps.stage(step, step.after, flush=few)
        if not few:
            self._tree.flush_everything()
        self._contents.flush(set(self._changes.digests()))
        self._journal.mark(Phase.SWAPPING)

    def _require_rights(self, plan: Plan) -> None:
        for step in plan.steps:
            self._tree.make_writable(step.anchor)
            if step.before:
                self._tree.require_removable(step.path)
            if is_folder(step.before) and step.anchor != parent_of(step.path):
                # Moving a folder rewrites its `..`.
                self._tree.make_writable(step.path)
        for path in plan.folders_to_remove:
            self._tree.require_removable(path)
        for path in plan.folder_modes:
            if self._tree.is_folder(path):
                self._tree.require_owned(path)

    def _store(self, path: str, before: Version) -> None:
        """Undo needs what is replaced, and a power cut may have taken it from the store."""
        if self._contents.has(before.digest, before.size):
            return
        if before.kind == "link":
            self._contents.add_bytes(self._tree.read_link(path))
            return
        fd = self._tree.open_file(path)
        try:
            self._contents.add(pieces_of(fd))
        finally:
            os.close(fd)

    def _land(self, take: Callable[[Step], bool]) -> None:
        changes, journal = self._changes, self._journal
        committed = False
        try:
            with updating(
                changes.repositories, self._tree.bases, self._contents, changes.id
            ) as git:
                if journal.phase is Phase.SWAPPING:
                    for step in journal.plan.steps:
                        if not take(step):
                            raise changed_meanwhile([step.path])
                    self._tree.flush()
                    if changes.repositories:
                        journal.mark(Phase.COMMITTING)
                git.commit()
                committed = bool(changes.repositories)
            # If a power cut takes this mark, the files themselves show which steps were taken.
            journal.mark(Phase.LANDED, flush=bool(changes.repositories) or self._tidies_folders)
        finally:
            if committed:
                # Refs have moved, so the files stay even if the journal cannot say so.
                journal.phase = Phase.LANDED

    @property
    def _tidies_folders(self) -> bool:
        plan = self._journal.plan
        return bool(plan.folders_to_remove or plan.folder_modes or self._tree.unlocked)

    def _tidy(self) -> None:
        plan = self._journal.plan
        for step in plan.steps:
            self._swaps.tidy(step)
        for path in plan.folders_to_remove:
            if self._tree.is_folder(path):
                self._tree.remove(path)
        # Tidying files again is harmless. Folders may have been made or changed since by the user.
        if once := self._tidies_folders:
            self._tree.flush()
        self._tree.set_modes(plan.folder_modes)
        self._journal.mark(Phase.DONE, flush=once)

    def _roll_back(self) -> None:
        journal = self._journal
        if journal.phase not in (None, Phase.STAGING):
            # A journal that cannot be written is no reason to leave the base half changed.
            with suppress(OSError):
                journal.mark(Phase.REVERTING)
            self._revert()
            with suppress(OSError):
                self._tree.flush()
                journal.mark(Phase.STAGING)
        for step in journal.plan.steps:
            self._swaps.discard(step)
        with suppress(OSError):
            self._tree.flush()
        self._tree.set_modes({})
        journal.remove()

    def _revert(self) -> None:
        stuck = []
        for step in reversed(self._journal.plan.steps):
            try:
                self._swaps.revert(step)
            except (OSError, NotApplied):
                log.exception("change_not_reverted", change_set=self._changes.id)
                stuck.append(step.path)
        if stuck:
            raise NotApplied(
                f"The changes could not be applied, and {named(stuck)} could not be put back. "
                "Check the disk. What they held is in hidden files in or above their folders.",
                may_pass=True,
            )
