"""What the sync asks about git, and when."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.core.changes import FileChange
from gateway.core.copies import Labels
from gateway.core.repositories import RepositoryChange
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.fixtures import fixtures_among
from gateway.sandboxes.git.names import kind_of
from gateway.sandboxes.git.places import Place, outermost, place_of, spot_of
from gateway.sandboxes.git.tracking import tracked
from gateway.sandboxes.sync.base_tree import BaseTree, BaseTrees
from gateway.sandboxes.sync.git.base_folders import worktree_of
from gateway.sandboxes.sync.git.checkouts import matching_head
from gateway.sandboxes.sync.git.copy_folders import (
    CopyLayout,
    StillChanging,
    is_live_lock,
    remove_trees,
)
from gateway.sandboxes.sync.git.copy_objects import CopyObjects
from gateway.sandboxes.sync.git.denials import Denials
from gateway.sandboxes.sync.git.embedded import embedded_repositories
from gateway.sandboxes.sync.git.findings import repository_in
from gateway.sandboxes.sync.git.freezing import Sources
from gateway.sandboxes.sync.git.inbound import Inbound
from gateway.sandboxes.sync.git.ledger import Ledger, Repair
from gateway.sandboxes.sync.git.outbound import Frozen, Outbound, Settlement
from gateway.sandboxes.sync.labelling import Labelling
from gateway.sandboxes.sync.memory import Memory
from gateway.sandboxes.sync.remote_copy import RemoteCopy
from gateway.sandboxes.sync.rules import Rules
from gateway.store.contents import Contents

_MOST_TOLD = 10
# Settings that stay in the sandbox, and that name no program and no server.
_HARMLESS_KEY = re.compile(r"user\.(name|email)|lfs\.repositoryformatversion")
_OVERTAKEN = (
    "The sync was interrupted while git was at work, so the sandbox's repository was put back as "
    "the user has it. Check its state, then redo your change."
)


@dataclass(frozen=True, slots=True)
class FrozenRepositories:
    changes: tuple[RepositoryChange, ...] = ()
    # These three are as in `Snapshot`.
    notes: tuple[str, ...] = ()
    concerns: tuple[str, ...] = ()
    refusal: str | None = None


class Repositories:
    """The repositories of one copy, for as long as one runner is attached. It blocks.

    It has charge of every path for which `in_git_folder` is true. One thread at a time calls it,
    apart from `pending`. Methods raise Unavailable or OSError, and may then be called again.
    """

    def __init__(
        self,
        trees: Sequence[BaseTree],
        all_trees: BaseTrees,
        remote: RemoteCopy,
        contents: Contents,
        memory: Memory,
        fixture_memory: Mapping[str, Path],
    ) -> None:
        """`fixture_memory` has, for each base's top, the file that remembers its fixtures."""
        self._remote, self._contents, self._fixture_memory = remote, contents, fixture_memory
        self._bases = {tree.base.top: tree.base.folder for tree in trees}
        bound = (tree.base for tree in trees if tree.base.scratch_names is not None)
        self._bound = {base.top: base.host_folder for base in bound}
        self._roots = {top: spot_of(self._bases, top) for top in self._bases}
        self._ledger = Ledger(memory)
        self._inbound = Inbound(trees, all_trees, self._bases, remote, self._ledger, contents)
        self._frozen = Frozen()
        # The last freeze met a git command at work, and took nothing.
        self._interrupted = False

    def close(self) -> None:
        """Stops watching what lies outside the bases."""
        self._inbound.close()

    @property
    def pending(self) -> bool:
        """Whether `bring_in` has work although no base changed. It does not block."""
        return self._inbound.pending

    @property
    def copied(self) -> Collection[str]:
        """The git folders that the copy has been given."""
        return self._ledger.folders.keys()

    def attach(self, *, reset: bool) -> set[str]:
        """Called first, once both sides are listed. Returns the copy's paths with untaken changes.

        With `reset`, the copy's own changes are dropped at the next `bring_in`.
        """
        ledger = self._ledger
        for path in ledger.in_flight:
            ledger.repair(path, Repair.REVERT)
        ledger.in_flight.drop_all()
        known = ledger.folders
        layout = CopyLayout(self._remote, known)
        if reset:
            ledger.told.drop_all()
            ledger.added_urls.drop_all()
            ledger.overtaken.drop_all()
            for path in (*known, *layout.folders, *layout.git_files):
                ledger.repair(path, Repair.REBUILD)
            return set()
        stamps = {
            f"{each.checkout}/.git": each.git_file for each in known.values() if each.checkout
        }
        changed = {path for path, _ in stamps.items() ^ layout.git_files.items()}
        changed |= known.keys() ^ layout.folders.keys()
        for path, folder in layout.folders.items():
            names = folder.changed(ledger.files(path))
            changed.update(f"{path}/{name}" for name in names)
            if ledger.repairs.get(path) == Repair.REVERT and any(
                ledger.revertible.get(path, {}).get(name) not in (True, stamp)
                for name, stamp in names.items()
                if kind_of(name) not in ("inward", "made")
            ):
                ledger.overtaken.put(path, True)
        return changed | ledger.overtaken.keys()

    def obey(self, rules: Rules, labelling: Labelling | None = None) -> None:
        """From the next `bring_in` on."""
        self._inbound.obey(Denials(rules), labelling if rules.labels else None)

    @property
    def labelled(self) -> dict[str, Labels]:
        """The paths whose versions stay out for a label. Any thread may read it."""
        return {k: v for each in self._inbound.screens.values() for k, v in each.paths.items()}

    def fixtures(self, secrets: Collection[str], landed: Collection[str]) -> set[str]:
        """Those of the base's secret-named files that may enter, because git tracks them.

        `landed` are the ones that this copy has just changed.
        """
        found: set[str] = set()
        for top, root in self._roots.items():
            files = {p: root / p[len(top) + 1 :] for p in secrets if p.startswith(f"{top}/")}
            if top in self._fixture_memory:
                found |= fixtures_among(files, landed, self._fixture_memory[top])
        return found

    def tracked_in_base(self, folders: Collection[str]) -> set[str]:
        """Those that hold something which the base's git tracks."""
        paths = {
            f"{root}{path[len(top) :]}": path
            for top, root in self._roots.items()
            for path in folders
            if path.startswith(f"{top}/")
        }
        return {paths[location] for location in tracked(paths)}

    def places(self) -> dict[str, Place]:
        """By working tree, the base's git folder of each repository that the copy has."""
        found = {}
        for path, folder in self._ledger.folders.items():
            with suppress(Malformed):
                place = place_of(self._bases, path, folder.main or None)
                found[worktree_of(path, folder.checkout)] = place
        return found

    def copy_objects(self, id_size: int, *, all_packs: bool) -> list[CopyObjects]:
        """The objects of each repository in the last listing, whether or not it has landed.

        Without `all_packs`, the packs that came from the base are left out.
        """
        ledger, known = self._ledger, self._ledger.folders
        return [
            CopyObjects(
                self._remote,
                path,
                set(ledger.objects(path)) if path in known and not all_packs else (),
                id_size,
                self._contents,
            )
            for path, folder in CopyLayout(self._remote, known).folders.items()
            if not folder.main
        ]

    def clear_the_way(self, changed: Collection[str], hidden: Collection[str] | None) -> None:
        """Just before the files: removes each `.git` that must go, so that its folder can too."""
        self._inbound.clear_the_way(changed, hidden)

    def bring_in(self, changed: Collection[str], hidden: Collection[str] | None) -> None:
        """Brings the copy's repositories up to date, just after its files.

        `changed` are the base's git paths that changed. `hidden` is None if it is as before, or
        else has every file and folder of the base that the copy lacks.
        """
        self._inbound.bring_in(changed, hidden)

    def is_busy(self) -> bool:
        """Whether the last listing shows a git command half done."""
        listed = self._remote.git_files
        return any(is_live_lock(path, listed[path]) for path in listed if path.endswith(".lock"))

    def freeze(self, changed: Collection[str], since: int | None) -> FrozenRepositories:
        """`changed` are the copy's git paths that changed since the last `settle`."""
        inbound, ledger, frozen = self._inbound, self._ledger, Frozen()
        if changed or self._interrupted:
            inbound.doubt(changed)
            inbound.due |= {outermost(path) for path in changed if "/.git/" in f"{path}/"}
            sources = Sources(
                self._bases,
                self._remote,
                ledger,
                self._contents,
                inbound.hidden,
                self._bound,
                inbound.screens,
            )
            try:
                frozen, self._interrupted = (
                    Outbound(sources, inbound.entered, since).freeze(),
                    False,
                )
            except StillChanging:
                self._interrupted = True
        for path, why in inbound.unusable.items():
            frozen.notes[f"unusable {path} {why}"] = (
                f"Git does not work in the sandbox for {repository_in(worktree_of(path, ''))}, "
                f"because {why}. Its files are synced as usual."
            )
        for path, settlement in frozen.settlements.items():
            files = settlement.files.items()
            ledger.revertible.put(path, {name: each.copy if each else b"" for name, each in files})
        if ledger.overtaken:  # Or the files would land without what git did with them.
            frozen.refusal = frozen.refusal or _OVERTAKEN
        self._frozen = frozen
        notes = [*frozen.warnings, *(v for k, v in frozen.notes.items() if k not in ledger.told)]
        return FrozenRepositories(
            tuple(frozen.changes), _first(notes), _first(frozen.concerns), frozen.refusal
        )

    def staying(self, changed: Collection[str]) -> str | None:
        """After `freeze`: a path whose change could steer git, and is not among what was frozen."""
        if not changed:
            return None
        frozen, layout = self._frozen, CopyLayout(self._remote, self._ledger.folders)
        found = [*self._steering(layout, changed), *self._locks(changed)]
        for path, settlement in frozen.settlements.items():
            own = settlement.own_config.items() - self._ledger.own_config.get(path, {}).items()
            found += [f"{path}/config" for key, _ in own if not _HARMLESS_KEY.fullmatch(key)]
        found += frozen.not_taken.intersection(map(outermost, changed))
        return min(changed) if self._interrupted else min(found, default=None)

    def may_be_steered(self, changed: Collection[str]) -> bool:
        """Whether a hook, a config or a `.git` file is among these paths."""
        if not changed:
            return False
        layout = CopyLayout(self._remote, self._ledger.folders)
        steering = {*layout.git_files, *(f"{path}/config" for path in layout.folders)}
        return not steering.isdisjoint(changed) or bool(self._steering(layout, changed))

    def discard(self, changed: Collection[str]) -> None:
        """Has the next `bring_in` revert the repositories in which these paths changed."""
        ledger, touched = self._ledger, set(map(outermost, changed))
        remove_trees(self._remote, locks := self._locks(changed))
        for path in locks:
            self._remote.git_files.pop(path, None)
        layout = CopyLayout(self._remote, ledger.folders)
        steered = set(map(outermost, self._steering(layout, changed)))
        for path in {*ledger.folders, *layout.folders, *layout.git_files}:
            if outermost(path) in touched:
                # Reverting spares hooks, which may be the work of a call that was allowed.
                whole = outermost(path) in steered or path not in ledger.folders
                ledger.repair(path, Repair.REBUILD if whole else Repair.REVERT)
        self._inbound.doubt(changed)
        self._inbound.due |= touched
        self._frozen, self._interrupted = Frozen(), False

    def _steering(self, layout: CopyLayout, changed: Collection[str]) -> list[str]:
        """Those of `changed` that never leave the sandbox, and that git obeys, such as hooks."""
        known = self._ledger.folders
        return [
            f"{path}/{name}"
            for path, folder in layout.folders.items()
            for name in folder.changed(self._ledger.files(path))
            if f"{path}/{name}" in changed
            and (kind_of(name) == "inward" or (kind_of(name) == "made" and path in known))
        ]

    def _locks(self, changed: Collection[str]) -> list[str]:
        return [p for p in changed if p.endswith(".lock") and p in self._remote.git_files]

    def tracked_in_copy(self, paths: Collection[str]) -> set[str]:
        """After `freeze`: the files that the copy's git tracks, and folders that hold any."""
        indexes, found, others = self._frozen.indexes, set[str](), list[str]()
        for worktree, inside in self._by_worktree(paths).items():
            if worktree in indexes:
                tracks, start = indexes[worktree].tracks, len(worktree) + 1
                found.update(path for path in inside if tracks(os.fsencode(path[start:])))
            else:
                others += inside
        return found | self.tracked_in_base(others)

    def checked_out(self, files: Sequence[FileChange]) -> set[str]:
        """After `freeze`: the paths that now match the copy's HEAD commit, deletions included."""
        by_path, found = {file.path: file for file in files}, set[str]()
        repositories, changes = self._repositories(), self._frozen.changes
        for worktree, inside in self._by_worktree(by_path).items():
            if worktree:
                own = [by_path[path] for path in inside]
                found.update(
                    matching_head(own, repositories[worktree], changes, self._bases, self._contents)
                )
        return found

    def concerns_about(self, files: Sequence[FileChange]) -> tuple[str, ...]:
        """Why these plain files could make the user's git run a program."""
        return _first(list(embedded_repositories(files, self._bases, self._contents)))

    def recorded(self, recorded: bool) -> None:
        """Whether, after a crash from now on, what was frozen should give way to the base."""
        self._ledger.in_flight.drop_all()
        for path in self._frozen_paths() if recorded else ():
            self._ledger.in_flight.put(path, True)

    def settle(self, *, landed: bool, rebuild: bool = False) -> None:
        """What was frozen is now in the base, or else the next `bring_in` must revert it.

        With `rebuild`, those repositories keep nothing of their own, such as uploaded objects.
        """
        ledger, frozen = self._ledger, self._frozen
        ledger.in_flight.drop_all()
        ledger.overtaken.drop_all()
        if landed and not frozen.refusal:
            for path, settlement in frozen.settlements.items():
                self._agree(path, settlement)
        else:
            for path in self._frozen_paths():
                ledger.repair(path, Repair.REVERT)
        for path in (*frozen.damaged, *(self._frozen_paths() if rebuild else ())):
            ledger.repair(path, Repair.REBUILD)
        for key in frozen.notes:
            ledger.told.put(key, True)
        self._inbound.due |= set(map(outermost, (*frozen.settlements, *frozen.damaged)))
        self._frozen = Frozen()

    def _agree(self, path: str, settlement: Settlement) -> None:
        ledger = self._ledger
        if settlement.folder is None or settlement.is_new:
            for each in [each for each in ledger.folders if f"{each}/".startswith(f"{path}/")]:
                self._inbound.forget(each)
        if settlement.folder is not None:
            ledger.note_folder(path, settlement.folder)
            ledger.own_config.put(path, settlement.own_config)
            for name, agreed in settlement.files.items():
                ledger.agree(path, name, agreed)

    def _frozen_paths(self) -> set[str]:
        settlements = self._frozen.settlements
        folders = [each.folder for each in settlements.values() if each.folder]
        return {*settlements, *(f"{each.checkout}/.git" for each in folders if each.checkout)}

    def _repositories(self) -> dict[str, RepositoryChange]:
        """By working tree, changed or not."""
        unchanged = [
            RepositoryChange(worktree_of(path, each.checkout), folder=path, main=each.main or None)
            for path, each in self._ledger.folders.items()
        ]
        return {each.worktree: each for each in (*unchanged, *self._frozen.changes)}

    def _by_worktree(self, paths: Iterable[str]) -> dict[str, list[str]]:
        """Paths in no repository are under the empty string."""
        worktrees, found = self._repositories(), dict[str, list[str]]()
        for path in paths:
            above = path.rpartition("/")[0]
            while above and above not in worktrees:
                above = above.rpartition("/")[0]
            found.setdefault(above, []).append(path)
        return found


def _first(sentences: Sequence[str]) -> tuple[str, ...]:
    distinct = list(dict.fromkeys(sentences))
    more = len(distinct) - _MOST_TOLD
    return (*distinct[:_MOST_TOLD], *([f"There are {more:,} more of these."] if more > 0 else ()))
