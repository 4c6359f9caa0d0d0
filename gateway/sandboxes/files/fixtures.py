"""Which secret-named files are fixtures: git tracks them, so hiding them hides nothing. It blocks.

A sandbox can write the index, so being listed there is not proof enough. A file that was tracked
before any sandbox could have had a hand in it is *settled*, and stays a fixture through edits. Any
other is a fixture only while git holds its very bytes, which a sandbox cannot arrange for a file
that it has not read.
"""

import json
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from gateway.sandboxes.files import git
from gateway.sandboxes.files.guards import ancestors, within
from gateway.sandboxes.files.tree import Tree
from gateway.sandboxes.storage import write_atomically


@dataclass(frozen=True, slots=True)
class FixtureFinder:
    tree: Tree
    # Each secret-named path that was ever seen in this folder, and whether it is settled.
    memory: Path
    sandbox_is_running: Callable[[], bool]

    def among(self, paths: Collection[str], attend: Callable[[str], None]) -> set[str]:
        """`attend` is given each path whose replacement could change the answer."""
        first_look = not self.memory.exists()
        before: dict[str, bool] = {} if first_look else json.loads(self.memory.read_text())
        settled, fixtures = dict(before), set()
        entries = self._index_entries(paths, attend)
        for path in paths:
            entry = entries.get(path)
            if entry is None:
                settled[path] = False
            elif settled.get(path, first_look) and not entry.ignores_edits:
                settled[path] = True
                fixtures.add(path)
            else:
                attend(path)
                self.tree.watch_writes(path)
                same = git.holds(entry, self.tree.host(path))
                settled.setdefault(path, same and not self.sandbox_is_running())
                fixtures.update([path] if same else [])
        if first_look or settled != before:
            write_atomically(self.memory, json.dumps(settled))
        return fixtures

    def _index_entries(
        self, paths: Collection[str], attend: Callable[[str], None]
    ) -> dict[str, git.IndexEntry]:
        tree = self.tree
        by_repository: dict[Path, dict[str, str]] = {}
        for path in paths:
            for folder in ancestors(path, tree.target):
                attend(f"{folder}/.git")
            file = Path(tree.host(path))
            # A workspace may be one folder of a larger repository.
            if top := next((up for up in file.parents if os.path.lexists(up / ".git")), None):
                by_repository.setdefault(top, {})[str(file.relative_to(top))] = path
        entries: dict[str, git.IndexEntry] = {}
        for top, wanted in by_repository.items():
            folder = os.path.normpath(top / (git.named_folder(f"{top}/.git") or ".git"))
            if within(folder, tree.source):
                attend(f"{tree.target}{folder[len(tree.source) :]}/index")
            found = git.entries_under(folder, wanted)
            entries |= {wanted[name]: entry for name, entry in found.items() if entry.name == name}
        return entries
