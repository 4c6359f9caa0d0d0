"""Finds fixtures: files with a secret's name that git tracks. It blocks.

A fixture is not masked, because its content could be read from git anyway.

A sandbox can write the index, so being listed there is not proof enough. Git must hold the file's
exact bytes, which a sandbox cannot arrange for a file that it has not read. Two kinds of edit keep
a fixture visible: one that a call made, and any edit of a file that git held from the start.
"""

import hashlib
import json
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from gateway.sandboxes.mounts import git
from gateway.sandboxes.mounts.rules import ancestors, within
from gateway.sandboxes.mounts.storage import write_atomically
from gateway.sandboxes.mounts.tree import Tree

_ANY_CONTENT = "any"


@dataclass(frozen=True, slots=True)
class FixtureFinder:
    tree: Tree
    # For each fixture that may differ from git: the digest of what it may hold, or _ANY_CONTENT.
    memory: Path
    # Fixtures whose latest change came while a call that could read them was running.
    changed_in_call: Collection[str] = ()

    def among(self, paths: Collection[str], watch: Callable[[str], None]) -> set[str]:
        """The fixtures among `paths`. It calls `watch` with each path that the answer rests on."""
        first_look = not self.memory.exists()
        before: dict[str, str] = {} if first_look else json.loads(self.memory.read_text())
        accepted, fixtures = dict(before), set()
        entries = self._index_entries(paths, watch)
        for path in paths:
            entry, known = entries.get(path), accepted.pop(path, None)
            if entry is None:
                continue
            if known != _ANY_CONTENT or entry.ignores_edits:
                watch(path)
                self.tree.watch_writes(path)
                content = git.content_of(self.tree.host(path))
                if content is None:
                    continue
                digest = hashlib.sha256(content).hexdigest()
                if git.holds(entry, content):
                    known = _ANY_CONTENT if first_look and not entry.ignores_edits else digest
                elif known != digest and path not in self.changed_in_call:
                    continue
                else:
                    known = digest
            accepted[path] = str(known)
            fixtures.add(path)
        if first_look or accepted != before:
            write_atomically(self.memory, json.dumps(accepted))
        return fixtures

    def _index_entries(
        self, paths: Collection[str], watch: Callable[[str], None]
    ) -> dict[str, git.IndexEntry]:
        tree = self.tree
        by_repository: dict[Path, dict[str, str]] = {}
        for path in paths:
            for folder in ancestors(path, tree.target):
                watch(f"{folder}/.git")
            file = Path(tree.host(path))
            # A workspace may be one folder of a larger repository.
            if top := next((up for up in file.parents if os.path.lexists(up / ".git")), None):
                by_repository.setdefault(top, {})[str(file.relative_to(top))] = path
        entries: dict[str, git.IndexEntry] = {}
        for top, wanted in by_repository.items():
            folder = os.path.normpath(top / (git.named_folder(f"{top}/.git") or ".git"))
            if within(folder, tree.source):
                watch(f"{tree.target}{folder[len(tree.source) :]}/index")
            found = git.entries_under(folder, wanted)
            entries |= {wanted[name]: entry for name, entry in found.items() if entry.name == name}
        return entries
