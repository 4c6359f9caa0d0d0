"""Locks, compares and then writes all the repositories of one change set."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from gateway.core.changes import Bases, ChangedMeanwhile, NotApplied, name_is_taken, shown
from gateway.core.path_pattern import folded
from gateway.core.repositories import RepositoryChange
from gateway.core.sessions import WORKSPACE_ROOT
from gateway.core.text import shorten, visible
from gateway.host.names import ignores_case
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.folders import Spot
from gateway.sandboxes.git.names import is_shared
from gateway.sandboxes.git.objects import ObjectStore, PackIndex
from gateway.sandboxes.git.places import Place, outermost, spot_of
from gateway.sessions.changes.git.adding import add_objects, needs_are_met
from gateway.sessions.changes.git.edit import Edit
from gateway.sessions.changes.git.moves import Moves
from gateway.sessions.changes.git.spellings import confusable_refs
from gateway.sessions.changes.git.writer import GitWriter
from gateway.sessions.changes.writing.paths import named
from gateway.store.contents import Contents

_NEW_FOLDERS = ("objects/info", "objects/pack", "refs/heads", "refs/tags", "hooks")
_MOST_NAMED = 5


class Update(ExitStack):
    def __init__(
        self, changes: Sequence[RepositoryChange], bases: Bases, contents: Contents, set_id: str
    ) -> None:
        super().__init__()
        self._changes, self._bases, self._contents = changes, bases, contents
        self._writer = self.enter_context(closing(GitWriter(set_id)))
        self._moves = Moves(changes, bases, self._writer)
        self._edits = [
            Edit(change, place, contents)
            for change in sorted(changes, key=lambda change: change.git_folder)
            if (place := self._moves.place(change))
        ]
        self._stores: dict[Spot, ObjectStore] = {}

    def prepare(self) -> None:
        writer = self._writer
        if confusable := list(self._confusable()):
            raise NotApplied(name_is_taken(named(confusable)))
        for edit in self._edits:
            change, place = edit.change, edit.place
            if change.fate == "created" and change in self._moves.arriving:
                writer.make_folder(place.own)
                for name in () if change.main else _NEW_FOLDERS:
                    writer.make_folder(place.own / name)
            elif place.own.is_folder():
                for name in edit.locked_names():
                    writer.lock(_home(place, name), place / name)
        if names := [name for _, name in self.conflicts()]:
            listed = ", ".join(visible(shorten(name, 200)) for name in names[:_MOST_NAMED])
            raise ChangedMeanwhile(
                f"Git's {listed} changed outside the sandbox meanwhile, so nothing was applied.",
                tuple(names),
            )
        for edit in self._edits:
            store = self._store(edit)
            for added in edit.change.objects if edit.change.fate != "removed" else ():
                if needs_are_met(added, store.has, store.id_size, self._contents):
                    add_objects(added, edit.place, store, self._contents, writer)

    def conflicts(self) -> Iterator[tuple[RepositoryChange, str]]:
        """It writes nothing."""
        moves = self._moves
        for edit in self._edits:
            change = edit.change
            if moves.is_obstructed(change) or not self._is_there(edit):
                yield change, shown(change.git_folder)
                continue
            names = edit.conflicts(self._bases)
            if change.fate == "removed":
                names += edit.leftovers() + moves.stays_inside(change)
            else:
                names += edit.dangling(self._will_have(edit))
            where = "" if change.worktree == WORKSPACE_ROOT else f" in {shown(change.worktree)}"
            yield from ((change, name + where) for name in dict.fromkeys(names))

    def commit(self) -> None:
        """Everything is drafted first, so that a full disk stops it before anything has moved."""
        writer, steps = self._writer, list[tuple[Spot, Spot | None, Spot]]()
        with _plain_errors():
            for edit in self._edits:
                if edit.change.fate != "removed":
                    steps += self._drafted(edit)
            git_files = self._moves.draft_git_files()
            writer.flush()
            for home, draft, target in steps:
                if draft:
                    writer.move(draft, target)
                else:
                    writer.remove(target, home)
            if git_files or any(
                c.fate != "kept" or c.old_checkout != c.new_checkout for c in self._changes
            ):
                writer.leave_git_folders()
                self._moves.make(git_files)
            writer.flush()

    def _confusable(self) -> Iterator[str]:
        seen: dict[str, str] = {}
        for edit in self._edits:
            folder = edit.change.git_folder
            yield from confusable_refs(edit.change, edit.place)
            is_twin = (
                edit.change.fate == "created" and seen.setdefault(folded(folder), folder) != folder
            )
            if is_twin and ignores_case(edit.place.common.root):
                yield folder

    def _drafted(self, edit: Edit) -> Iterator[tuple[Spot, Spot | None, Spot]]:
        change, place = edit.change, edit.place
        worktree = spot_of(self._bases, change.worktree)
        files = list(edit.files(worktree, self._store(edit).has, self._writer.is_resuming))
        config = dict(files).get("config") or (place / "config").read() or b""
        for name, content in (*files, *self._moves.back_pointers(change, config)):
            home = _home(place, name)
            draft = (
                None if content is None else self._writer.draft(home, [content], like=place / name)
            )
            yield home, draft, place / name

    def _is_there(self, edit: Edit) -> bool:
        if edit.change.fate == "created":
            return edit.change in self._moves.arriving or edit.is_done
        return edit.change.fate != "kept" or edit.place.own.is_folder()

    def _store(self, edit: Edit) -> ObjectStore:
        folder = edit.place / "objects"
        if folder not in self._stores:
            self._stores[folder] = self.enter_context(ObjectStore(folder, edit.change.id_size))
        return self._stores[folder]

    def _will_have(self, edit: Edit) -> Callable[[bytes], bool]:
        store, coming = self._store(edit), list[PackIndex]()

        def has(object_id: bytes) -> bool:
            return any(each.find(object_id) is not None for each in coming) or store.has(object_id)

        for other in self._edits:
            for added in other.change.objects if other.place.common == edit.place.common else ():
                if needs_are_met(added, has, store.id_size, self._contents):
                    coming.append(PackIndex(self._contents.open(added.pack_index), store.id_size))
                    self.callback(coming[-1].close)
        return has


@contextmanager
def updating(
    repositories: Sequence[RepositoryChange], bases: Bases, contents: Contents, change_set_id: str
) -> Iterator[Update]:
    """Entering takes git's locks, compares and adds objects. Only `commit` moves anything.

    After a crash at any point, do it all again. Raises ChangedMeanwhile, NotApplied or OSError.
    """
    with _plain_errors(), Update(repositories, bases, contents, change_set_id) as update:
        update.prepare()
        yield update


def without_changed(
    repositories: Sequence[RepositoryChange], bases: Bases, contents: Contents
) -> tuple[tuple[RepositoryChange, ...], list[str]]:
    """What can still be applied, and the names of what has changed since.

    A repository goes whole or not at all, with its worktrees and submodules.
    """
    with _plain_errors(), Update(repositories, bases, contents, "survey") as update:
        conflicts = list(update.conflicts())
    left_out = {outermost(change.git_folder) for change, _ in conflicts}
    rest = tuple(each for each in repositories if outermost(each.git_folder) not in left_out)
    return rest, [name for _, name in conflicts]


def _home(place: Place, name: str) -> Spot:
    return place.common if is_shared(name) else place.own


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise NotApplied(f"A git repository cannot be updated, because {error}.") from None
