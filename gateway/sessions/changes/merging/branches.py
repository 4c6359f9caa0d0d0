"""Turns what a staged session did in git into one branch of each repository. It blocks."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from gateway.core.changes import Bases, shown
from gateway.core.repositories import NewObjects, RefChange, RepositoryChange
from gateway.core.sessions import WORKSPACE_ROOT
from gateway.core.text import shorten, visible
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.folders import Spot
from gateway.sandboxes.git.names import PROGRESS_FOLDERS
from gateway.sandboxes.git.objects import ObjectStore, PackIndex
from gateway.sandboxes.git.places import Place, place_of
from gateway.sandboxes.git.refs import target_of
from gateway.store.contents import Contents

_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", *PROGRESS_FOLDERS)
_FETCHED = "refs/remotes/"


@dataclass(slots=True)
class Branches:
    changes: list[RepositoryChange] = field(default_factory=list)
    # Why not, by the git folder whose commits cannot be brought.
    conflicts: dict[str, str] = field(default_factory=dict)
    # Sentences about what is not brought.
    left_out: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Brancher:
    # The ref that the commits arrive on.
    name: str
    # Where earlier applies have put it.
    earlier_tips: Collection[str]
    # Every change that the session has made in git, oldest first, for their objects.
    history: Sequence[RepositoryChange]
    bases: Bases
    contents: Contents

    def plan(self, staged: Sequence[RepositoryChange]) -> Branches:
        """`staged` is a net change, which has two for a folder if it was removed and made again."""
        result, taken = Branches(), set[Spot]()
        latest = {change.git_folder: change for change in staged}
        for folder, change in sorted(latest.items(), key=lambda each: each[1].main is not None):
            try:
                if change.main is None:
                    self._repository(change, result, taken)
                else:
                    self._worktree(change, result)
            except Malformed as error:
                result.conflicts[folder] = str(error)
        return result

    def _repository(self, change: RepositoryChange, result: Branches, taken: set[Spot]) -> None:
        if change.fate in ("set_aside", "removed"):
            result.left_out.append(_about(change, "The repository itself is not removed"))
            return
        place = place_of(self.bases, change.git_folder)
        if (head := place.ref("HEAD")) is None:
            if change.fate == "created":
                # Nothing of the user's is there, so all of it can come.
                result.changes.append(replace(change, objects=self._packs(change)))
            elif change.refs:
                raise Malformed("the repository is no longer there")
            return
        start, tip = _ends(change)
        # Two worktrees of one repository outside the workspace have one branch between them.
        tip = None if place.common in taken else tip
        others = [ref for ref in change.refs if not _goes_without_saying(ref, (start, tip))]
        result.left_out += _left_out(change, others)
        kept = [r.new for r in others if r.new and not r.name.startswith(_FETCHED)]
        wanted = [each for each in (tip, *kept) if each and not target_of(each)]
        if not wanted:
            return
        if place.id_size != change.id_size:
            raise Malformed("the repository now has another object format")
        if _changes_depth(change):
            raise Malformed("they rest on a shallow or filtered fetch")
        outline = RepositoryChange(change.worktree, folder=change.folder, id_size=change.id_size)
        objects = self._needed(change, place, wanted)
        refs = self._move(change, place, head, tip) if tip else ()
        if refs or objects:
            # Or an undo could delete the branch after the user has switched to it.
            premises = (RefChange("HEAD", head, head),) if refs else ()
            result.changes.append(replace(outline, refs=refs, premises=premises, objects=objects))
            taken.update([place.common] if refs else ())

    def _worktree(self, change: RepositoryChange, result: Branches) -> None:
        """Its branches are its repository's, and come with that."""
        if any(e.git_folder == change.main and e.fate == "created" for e in result.changes):
            result.changes.append(change)
        elif change.fate != "kept" or change.refs:
            heads = [
                f"its HEAD, {ref.new}" for ref in change.refs if ref.name == "HEAD" and ref.new
            ]
            what = ", ".join(["The worktree's files are applied, but not its link to git", *heads])
            result.left_out.append(_about(change, what))

    def _move(
        self, change: RepositoryChange, place: Place, head: str, tip: str
    ) -> tuple[RefChange, ...]:
        current, short = place.ref(self.name), self.name.removeprefix("refs/heads/")
        if current == tip:
            return ()
        ours = {*self.earlier_tips, *(ref.old for ref in (*change.refs, *change.premises))}
        if current is not None and current not in ours:
            raise Malformed(f"{short} has been moved by someone else; rename that branch")
        linked = (place / "worktrees").listing()
        heads = [Place(place / f"worktrees/{name}", place.common).ref("HEAD") for name in linked]
        heads += [head, Place(place.common, place.common).ref("HEAD")]
        if self.name in map(target_of, heads):
            raise Malformed(f"{short} is checked out; switch to another branch")
        return (RefChange(self.name, current, tip),)

    def _packs(self, change: RepositoryChange) -> tuple[NewObjects, ...]:
        own = (each for each in self.history if change.git_folder in (each.git_folder, each.main))
        return tuple(dict.fromkeys(added for each in own for added in each.objects))

    def _needed(
        self, change: RepositoryChange, place: Place, ids: Sequence[str]
    ) -> tuple[NewObjects, ...]:
        """Only the packs that these rest on, so that discarded commits stay out."""
        size, needed = change.id_size, list[NewObjects]()
        with ObjectStore(place / "objects", size) as store:
            wanted = {each for each in map(bytes.fromhex, ids) if not store.has(each)}
            for added in reversed(self._packs(change)):
                with closing(PackIndex(self.contents.open(added.pack_index), size)) as index:
                    found = {each for each in wanted if index.find(each) is not None}
                if found:
                    needed.append(added)
                    needs = self.contents.read(added.needs)
                    more = (needs[at : at + size] for at in range(0, len(needs), size))
                    wanted = wanted - found | {each for each in more if not store.has(each)}
        if wanted:
            raise Malformed("git has since pruned objects that they rest on")
        return tuple(reversed(needed))


def _ends(change: RepositoryChange) -> tuple[str | None, str | None]:
    """The commit that was checked out, and the one for the branch, if any was made."""
    refs = {ref.name: ref for ref in (*change.premises, *change.refs)}
    head = refs.get("HEAD", RefChange("HEAD", None, None))
    before, after = (refs.get(target_of(value) or "HEAD") for value in (head.old, head.new))
    start = before.old if before else None
    branches = (ref for ref in reversed(change.refs) if ref.name.startswith("refs/heads/"))
    moved = (ref.new for ref in (after, *branches) if ref and ref.old != ref.new)
    return start, next((e for e in moved if e and e != start and not target_of(e)), None)


def _goes_without_saying(ref: RefChange, ends: Collection[str | None]) -> bool:
    is_branch = ref.name.startswith("refs/heads/")
    return ref.name == "HEAD" or (is_branch and ref.new is not None and ref.new in ends)


def _changes_depth(change: RepositoryChange) -> bool:
    filtered = any(key.name.endswith(".promisor") for key in change.config)
    return filtered or any(part.name == "shallow" for part in change.state)


def _left_out(change: RepositoryChange, refs: Sequence[RefChange]) -> Iterator[str]:
    for ref in refs:
        if not ref.name.startswith(_FETCHED):
            what = f"is not set to {ref.new}" if ref.new else "is not deleted"
            yield _about(change, f"{ref.name} {what}")
    if any(ref.name.startswith(_FETCHED) for ref in refs):
        yield _about(change, "Remote-tracking branches are not updated")
    if change.config:
        yield _about(
            change, f"The config is not changed: {', '.join(k.name for k in change.config)}"
        )
    if any(part.new and part.name.startswith(_UNFINISHED) for part in change.state):
        yield _about(change, "An unfinished merge, rebase or the like is not carried over")


def _about(change: RepositoryChange, what: str) -> str:
    where = "" if change.worktree == WORKSPACE_ROOT else f"{shown(change.worktree)}: "
    return f"{visible(shorten(where + what, 500))}."
