"""Decides which paths need a mask, given the paths that a scan matched. It blocks."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gateway.core.errors import Unavailable
from gateway.sandboxes.git.fixtures import fixtures_among
from gateway.sandboxes.git.folders import Spot
from gateway.sandboxes.git.tracking import tracked
from gateway.sandboxes.mounts.folder_names import fixture_memory
from gateway.sandboxes.mounts.rules import MountRule, ancestors, within
from gateway.sandboxes.mounts.storage import write_atomically
from gateway.sandboxes.mounts.tree import Hit, Tree

# Past this limit no sandbox starts (fail closed). If the extra masks were left out instead, a flood
# of decoy files could push a real secret past the limit.
MAX_MASKS = 4000


@dataclass(frozen=True, slots=True)
class Mask:
    """A bind mount over one path.

    `empty` hides the path behind an empty file or folder, and `sealed` behind one that cannot be
    opened. `read_only` leaves it visible. `pinned` only keeps a folder from being renamed.
    """

    path: str
    how: Literal["empty", "sealed", "read_only", "pinned"]
    is_dir: bool

    @property
    def hides(self) -> bool:
        return self.how in ("empty", "sealed")


@dataclass(frozen=True, slots=True)
class MaskPlan:
    masks: tuple[Mask, ...] = ()
    git_excludes: tuple[str, ...] = ()
    unenforced: tuple[str, ...] = ()
    # Paths with a secret's name. Fixtures stay visible; `secrets` are hidden only for their name.
    fixtures: frozenset[str] = frozenset()
    secrets: frozenset[str] = frozenset()


class MaskPlanner:
    """Makes one plan, and adds to `relevant_paths` each path whose change would alter it."""

    def __init__(self, tree: Tree, link_memory: Path, relevant_paths: set[str]) -> None:
        self._tree = tree
        self._link_memory = link_memory
        self._relevant_paths = relevant_paths
        self._hides: dict[str, bool] = {}
        self._unenforced: list[str] = []

    def plan(self, hits: Mapping[str, Hit]) -> MaskPlan:
        fixtures = self._fixtures(hits)
        hits = {
            path: replace(hit, mount_rules=mount_rules)
            for path, hit in hits.items()
            if (
                mount_rules := tuple(
                    rule for rule in hit.mount_rules if not (rule.built_in and path in fixtures)
                )
            )
        }
        self._check_count(len(hits))
        for path, hit in hits.items():
            if hit.kind != "link":
                self._add_mask(path, hides=any(rule.hides for rule in hit.mount_rules))
        self._follow_links({path: hit for path, hit in hits.items() if hit.kind == "link"})
        unlistable = {path for path, hit in hits.items() if hit.unlistable}
        for hides in (True, False):
            self._follow_hard_links(hides=hides)
        self._note_missing()
        masks = self._masks(unlistable)
        self._check_count(len(masks))
        excludes = (exclude_line(self._in_repository(mask.path)) for mask in masks if mask.hides)
        secrets = frozenset(
            path
            for path, hit in hits.items()
            if all(rule.built_in for rule in hit.mount_rules if rule.hides)
        )
        unenforced = tuple(sorted(set(self._unenforced)))
        return MaskPlan(masks, tuple(excludes), unenforced, fixtures, secrets)

    def _fixtures(self, hits: Mapping[str, Hit]) -> frozenset[str]:
        """A symlink with a secret's name is a fixture if the file that it leads to is one."""
        tree = self._tree
        if not any(rule.built_in for rule in tree.mount_rules):
            return frozenset()
        leads_to = {
            path: real
            for path, hit in hits.items()
            if hit.kind != "folder" and any(rule.built_in for rule in hit.mount_rules)
            if (real := tree.resolve(path) if hit.kind == "link" else path)
        }
        for path, real in leads_to.items():
            if path != real:
                self._watch(real)
        files = {real for real in leads_to.values() if tree.kind(real) != "folder"}
        hidden = files - self._fixtures_among(files)
        return frozenset(path for path, real in leads_to.items() if real not in hidden)

    def _fixtures_among(self, paths: Collection[str]) -> set[str]:
        tree = self._tree
        for path in paths:
            self._watch(path)
            tree.watch_writes(path)
            for folder in ancestors(path, tree.target):
                self._watch(f"{folder}/.git/index")
        files = {path: Spot(tree.source, path[len(tree.target) :]) for path in paths}
        return fixtures_among(files, (), fixture_memory(self._link_memory))

    def _check_count(self, count: int) -> None:
        if count > MAX_MASKS:
            raise Unavailable(
                f"Deny rules and the built-in list of secret files match more than {MAX_MASKS} "
                f"paths in {self._tree.target}, and each needs a mount: deny their folders "
                "instead, list harmless ones as Read(!path), or remove the files."
            )

    def _watch(self, path: str) -> None:
        folders = list(ancestors(path, self._tree.target))
        self._relevant_paths.update(folders, [path])
        for folder in reversed(folders):
            if self._tree.kind(folder) != "folder":
                return
            self._tree.watch(folder)

    def _add_mask(self, path: str, *, hides: bool) -> None:
        # The engine takes paths as JSON, so for a name that is not UTF-8 its folder is masked.
        while any("\ud800" <= character <= "\udfff" for character in path):
            path = path.rpartition("/")[0]
        path = self._tree.unlistable_above(path) or path
        self._watch(path)
        kind = self._tree.kind(path)
        if kind == "file":
            self._tree.watch(path)  # Only a watch on the file reports a new hard link.
        if kind in ("file", "folder") and self._tree.resolve(path) == path:
            self._hides[path] = hides or self._hides.get(path, False)

    def _follow_links(self, links: Mapping[str, Hit]) -> None:
        """A sandbox can delete a symlink, so its target is remembered on disk and stays masked."""
        memory = self._link_memory
        before = json.loads(memory.read_text()) if memory.exists() else {}
        known = {
            key: [
                path for path in paths if self._tree.kind(path) or self._tree.unlistable_above(path)
            ]
            for key, paths in before.items()
        }
        for link, hit in links.items():
            for mount_rule in hit.mount_rules:
                real = self._follow_link(link, mount_rule)
                if real and (self._tree.kind(real) or self._tree.unlistable_above(real)):
                    known[_key(mount_rule)] = sorted({real, *known.get(_key(mount_rule), ())})
        for mount_rule in self._tree.mount_rules:
            targets = {
                path
                for path in known.get(_key(mount_rule), ())
                if within(path, self._tree.target) and mount_rule.follows_link_to(path)
            }
            if mount_rule.built_in and targets:
                targets -= self._fixtures_among(targets)
            for path in sorted(targets):
                self._add_mask(path, hides=mount_rule.hides)
        if known != before:
            write_atomically(memory, json.dumps(known))

    def _follow_link(self, link: str, mount_rule: MountRule) -> str | None:
        root = mount_rule.pattern.root
        named = root if within(root, link) else link
        real = self._tree.resolve(named)
        if not mount_rule.hides:
            self._unenforced.append(f"{link} is a symbolic link, which a program can replace.")
        if real is None:
            self._unenforced.append(
                f"{link} leads out of {self._tree.target}, "
                f"where {mount_rule.pattern.rule} does not follow it."
            )
        if real is None or within(link, real) or not mount_rule.follows_link_to(real):
            return None
        if not (mount_rule.masks(named, is_dir=True) or mount_rule.masks(named, is_dir=False)):
            self._unenforced.append(f"{mount_rule.pattern.rule} is not followed through {link}.")
            return None
        self._add_mask(real, hides=mount_rule.hides)
        return real

    def _follow_hard_links(self, *, hides: bool) -> None:
        tops = [path for path, hidden in self._hides.items() if hidden == hides]
        names: dict[tuple[int, int], set[str]] = {}
        incomplete = set()
        closed: set[str] = set()
        for top in tops:
            for path, status in self._tree.linked_files(top, closed):
                inode = (status.st_dev, status.st_ino)
                names.setdefault(inode, set()).add(path)
                incomplete.add(inode)
                if len(names[inode]) >= status.st_nlink:
                    incomplete.discard(inode)
        if incomplete:
            for path, status in self._tree.linked_files(self._tree.target, closed):
                inode = (status.st_dev, status.st_ino)
                if inode in incomplete and path not in names[inode]:
                    self._add_mask(path, hides=hides)
            for folder in closed:
                self._add_mask(folder, hides=hides)

    def _note_missing(self) -> None:
        for mount_rule in self._tree.mount_rules:
            root = mount_rule.pattern.root
            if mount_rule.hides or not mount_rule.is_literal or not within(root, self._tree.target):
                continue
            self._watch(root)
            if self._tree.kind(root) is None:
                rule = mount_rule.pattern.rule
                self._unenforced.append(
                    f"{root} does not exist, so a program can create it ({rule})."
                )

    def _masks(self, unlistable: set[str]) -> tuple[Mask, ...]:
        masks: dict[str, Mask] = {}
        target, in_git = self._tree.target, self._find_tracked()
        for path, hides in sorted(self._hides.items()):
            folders = list(ancestors(path, target))
            above = [self._hides[folder] for folder in folders if folder in self._hides]
            if any(above) or (above and not hides):
                continue
            is_dir = path in unlistable or self._tree.kind(path) == "folder"
            if not hides:
                masks[path] = Mask(path, "read_only", is_dir)
            elif path in unlistable or path in in_git:
                masks[path] = Mask(path, "sealed", is_dir)
                if path in in_git:
                    self._unenforced.append(f"{path} is tracked by git, so `git show` reveals it.")
            else:
                masks[path] = Mask(path, "empty", is_dir)
            # A mask follows a renamed parent, but the next sandbox would look in the old place.
            for folder in folders[:-1]:
                if not any(up in self._hides for up in (folder, *ancestors(folder, target))):
                    masks[folder] = Mask(folder, "pinned", is_dir=True)
        return tuple(masks[path] for path in sorted(masks))

    def _in_repository(self, path: str) -> str:
        """Relative to the root of the nearest repository, or else of the tree."""
        folders = ancestors(path, self._tree.target)
        top = next((up for up in folders if self._tree.kind(f"{up}/.git")), self._tree.target)
        return path[len(top) + 1 :]

    def _find_tracked(self) -> set[str]:
        """Hidden paths that git tracks. They are sealed, or git would commit the empty mask."""
        hidden = {self._tree.host(path): path for path in filter(self._hides.get, self._hides)}
        return {hidden[location] for location in tracked(hidden)}


def exclude_line(relative_path: str) -> str:
    """A line of an excludes file that matches just this path."""
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", relative_path).replace("\n", "?")


def _key(mount_rule: MountRule) -> str:
    return f"{'read' if mount_rule.hides else 'edit'} {mount_rule.pattern.regex}"
