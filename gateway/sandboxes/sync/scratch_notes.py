"""Tells the model, once for each folder, that its work there never reaches the user. No I/O."""

from collections.abc import Collection

from gateway.sandboxes.sync import wording
from gateway.sandboxes.sync.base_view import BaseView

_MOST_REMEMBERED = 10_000


class ScratchNotes:
    """Any thread may use it."""

    def __init__(self, view: BaseView, in_base: Collection[str], in_copy: Collection[str]) -> None:
        self._view = view
        self._scratch = in_base, in_copy
        self._due: set[str] = set()
        self._told: set[str] = set()

    def appeared(self, folder: str) -> None:
        """For a scratch folder that the sandbox made. One whose name says so is no surprise."""
        name, known = folder.rpartition("/")[2], self._view.tree_of(folder).base.scratch_names
        if not (name.startswith(".") or name in (known or ()) or self._view.unlisted_at(folder)):
            self._due.add(folder)

    def edited(self, path: str) -> None:
        self._due.update(filter(self._is_scratch, self._view.folders_above(path)))

    def take(self) -> list[str]:
        if not self._due:
            return []
        due = {self._due.pop() for _ in range(len(self._due))}
        # Git may have come to track something in one.
        folders = set(filter(self._is_scratch, due - self._told))
        if len(self._told) > _MOST_REMEMBERED:
            self._told.clear()
        self._told |= folders
        return [wording.never_saved(folders)] if folders else []

    def _is_scratch(self, folder: str) -> bool:
        return any(folder in each for each in self._scratch)
