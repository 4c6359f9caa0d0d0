"""Carries out a plan's steps, forwards or back.

Each step has a slot, which is a temporary name. Before the step, its slot holds `after`. After it,
the slot holds whatever the step displaced. So the disk itself says whether a step was taken, and
each method here can be run again after a crash.
"""

import hashlib
import itertools
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from gateway.core.changes import STAGING_PREFIX, NotApplied, Version
from gateway.sessions.changes.writing import renames
from gateway.sessions.changes.writing.paths import name_of, parent_of
from gateway.sessions.changes.writing.plan import Step, is_folder, same, same_content
from gateway.sessions.changes.writing.staging import stage
from gateway.sessions.changes.writing.tree import NO_FOLDER, Tree
from gateway.store.contents import Contents

# Ends the second temporary name that a step needs where the file system cannot exchange two files.
_SPARE = "-spare"


class Swaps:
    def __init__(self, tree: Tree, contents: Contents, key: str) -> None:
        self._tree, self._contents = tree, contents
        self._prefix = f"{STAGING_PREFIX}{key}-"

    def stage(self, step: Step, version: Version, *, flush: bool = True) -> None:
        make = partial(stage, self._tree, self._contents, self._slot(step), step.path, version)
        try:
            make(flush=flush)
        except FileExistsError:  # A power cut kept what was staged, and lost the journal.
            self.discard(step)
            make(flush=flush)

    def take(self, step: Step) -> bool:
        """Takes a step that was just staged. False if the path did not hold `before`."""
        slot = self._slot(step)
        try:
            if step.before is None:
                self._move(step, slot, step.path)
                return True
            if step.after is None:
                self._set_aside(step, step.path, slot)
            else:
                self._exchange(step)
        except (FileExistsError, *NO_FOLDER):
            return same(self._tree.version(step.path), step.after)
        return self._displaced_as_expected(step)

    def resume(self, step: Step) -> bool:
        """As `take`, for a step that may have been taken, and its file edited since."""
        self._mend(step)
        slot = self._slot(step)
        if self._tree.status(slot):
            if self._is_after(step, slot):
                return self.take(step)
            return step.before is not None and self._displaced_as_expected(step)
        found = self._tree.version(step.path)
        if same(found, step.after):
            return True
        if not same(found, step.before):
            return step.before is None and is_folder(found) == is_folder(step.after)
        # The user may have removed the temporary files, as `git clean` does.
        if step.after:
            if not self._tree.is_folder(step.anchor):
                return False
            self._stage_again(step, step.after)
        return self.take(step)

    def revert(self, step: Step) -> None:
        """Leaves in the slot nothing, or the gateway's own file."""
        self._mend(step)
        slot = self._slot(step)
        if self._tree.status(slot) is None:
            if not self._is_after(step, step.path):
                return
            if step.before is None:
                self._set_aside(step, step.path, slot)
            elif self._tree.is_folder(step.anchor):
                # What it displaced was removed, but the content store may have the same.
                with suppress(NotApplied):
                    self._stage_again(step, step.before)
        if step.after and self._is_displaced(step) and self._is_after(step, step.path):
            with suppress(FileExistsError, *NO_FOLDER):
                self._exchange(step)
        if self._is_displaced(step):
            self._put_back(step, slot)

    def discard(self, step: Step) -> None:
        """For a step that was never taken, or was reverted."""
        self._tree.remove(self._slot(step))

    def tidy(self, step: Step) -> None:
        """For a step that has landed."""
        slot = self._slot(step)
        if self._tree.status(slot) is None:
            return
        if self._holds(slot, step.before) or self._holds(slot, step.after):
            self._tree.remove(slot)
        else:
            # A program had the file open, and wrote to it after it was displaced.
            self._keep_beside(step, slot)

    def find_slots(self, steps: Sequence[Step]) -> None:
        """Follows the temporary files whose folder the user renamed while no gateway ran."""
        if all(self._tree.is_folder(anchor) for anchor in {step.anchor for step in steps}):
            return
        found = {
            name_of(path).removesuffix(_SPARE): parent_of(path)
            for target in self._tree.bases
            for path in self._tree.walk(target)
            if name_of(path).startswith(self._prefix)
        }
        for step in steps:
            step.anchor = found.get(name_of(self._slot(step)), step.anchor)

    def _slot(self, step: Step) -> str:
        mark = hashlib.sha256(os.fsencode(step.path)).hexdigest()[:24]
        return f"{step.anchor}/{self._prefix}{mark}"

    def _holds(self, path: str, version: Version | None) -> bool:
        if not same_content(self._tree.version(path), version):
            return False
        if is_folder(version):
            empty = not self._tree.names(path)
            self._tree.moved(path)
            return empty
        return True

    def _is_after(self, step: Step, path: str) -> bool:
        if same_content(step.before, step.after):
            return same(self._tree.version(path), step.after)
        return self._holds(path, step.after)

    def _is_displaced(self, step: Step) -> bool:
        slot = self._slot(step)
        return self._tree.status(slot) is not None and not self._is_after(step, slot)

    def _displaced_as_expected(self, step: Step) -> bool:
        slot = self._slot(step)
        if is_folder(step.before):
            return self._holds(slot, step.before)
        return same(self._tree.version(slot), step.before) or self._is_after(step, slot)

    def _stage_again(self, step: Step, version: Version) -> None:
        """Under another name at first, since a half-written slot would pass for a user's file."""
        slot = self._slot(step)
        try:
            stage(self._tree, self._contents, f"{slot}-draft", step.path, version, flush=True)
            self._set_aside(step, f"{slot}-draft", slot)
        finally:
            self._tree.remove(f"{slot}-draft")

    def _exchange(self, step: Step) -> None:
        slot, tree = self._slot(step), self._tree
        if renames.exchange(tree.writable(slot), tree.writable(step.path)):
            self._moved(step)
            return
        self._set_aside(step, step.path, slot + _SPARE)
        try:
            self._move(step, slot, step.path)
        finally:
            self._mend(step)

    def _mend(self, step: Step) -> None:
        """Finishes or takes back whatever stands in for a single rename, if it was cut short."""
        slot, tree = self._slot(step), self._tree
        spare = slot + _SPARE
        tree.remove(f"{slot}-draft")
        for temporary in (slot, spare):
            one, other = tree.status(temporary), tree.status(step.path)
            if one and other and os.path.samestat(one, other):
                tree.remove(temporary)
        if tree.status(spare) is None:
            return
        if tree.status(slot) is None and tree.status(step.path):
            self._set_aside(step, spare, slot)
        else:
            self._put_back(step, spare)

    def _put_back(self, step: Step, temporary: str) -> None:
        try:
            self._move(step, temporary, step.path)
        except (FileExistsError, *NO_FOLDER):
            if self._is_after(step, temporary):
                self._tree.remove(temporary)
            else:
                self._keep_beside(step, temporary)

    def _keep_beside(self, step: Step, temporary: str) -> None:
        """The path holds newer work of the user's, so this gets a name that they will see."""
        name = os.fsdecode(os.fsencode(name_of(step.path))[:200])
        for number in itertools.count(1):
            with suppress(FileExistsError):
                self._move(step, temporary, f"{step.anchor}/{name}.callgate-saved-{number}")
                return

    def _move(self, step: Step, source: str, target: str) -> None:
        renames.move(self._tree.writable(source), self._tree.writable(target))
        self._moved(step)

    def _set_aside(self, step: Step, source: str, temporary: str) -> None:
        renames.replace(self._tree.writable(source), self._tree.writable(temporary))
        self._moved(step)

    def _moved(self, step: Step) -> None:
        if is_folder(step.before) or is_folder(step.after):
            self._tree.moved(step.path)
