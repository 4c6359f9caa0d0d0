"""Tells which changed files only match the commit that git has checked out. It blocks."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gateway.core.changes import Bases, FileChange, Version
from gateway.core.repositories import RepositoryChange
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.folders import MAX_FILE_BYTES
from gateway.sandboxes.git.index import blob_id
from gateway.sandboxes.git.objects import COMMIT, TREE, ObjectStore
from gateway.sandboxes.git.places import place_of
from gateway.sandboxes.git.refs import target_of
from gateway.sandboxes.sync.git.object_checks import commit_links, tree_entries
from gateway.store.contents import Contents


def matching_head(
    files: Sequence[FileChange],
    repository: RepositoryChange,
    changes: Sequence[RepositoryChange],
    bases: Bases,
    contents: Contents,
) -> Iterator[str]:
    """`files` are in `repository`'s working tree. `changes` are all that were frozen with them."""
    shared = repository.main or repository.git_folder
    related = [each for each in changes if (each.main or each.git_folder) == shared]
    moved = {
        ref.name: ref.new
        for each in related
        for ref in each.refs
        if ref.name != "HEAD" or each.git_folder == repository.git_folder
    }
    with suppress(Malformed):
        place = place_of(bases, repository.git_folder, repository.main)
        id_size = related[0].id_size if repository.fate == "created" else place.id_size
        with ObjectStore(place / "objects", id_size) as store:
            for added in (added for each in related for added in each.objects):
                store.include(
                    added.pack, contents.open(added.pack), contents.open(added.pack_index)
                )

            def head(refs: dict[str, str | None]) -> _Commit:
                value = refs.get("HEAD") or place.ref("HEAD")
                if branch := target_of(value):
                    value = refs[branch] if branch in refs else place.ref(branch)
                return _Commit(store, None if target_of(value) else value)

            old, new = head({}), head(moved)
            for file in files:
                name = os.fsencode(file.path[len(repository.worktree) + 1 :])
                if file.after is None:
                    matches = new.entry(name) is None and old.entry(name) is not None
                else:
                    matches = _is(file.after, new.entry(name), contents)
                if matches:
                    yield file.path


class _Commit:
    def __init__(self, store: ObjectStore, commit: str | None) -> None:
        self._store = store
        self._trees: dict[bytes, dict[bytes, tuple[int, bytes]]] = {}
        found = store.read(bytes.fromhex(commit)) if commit else None
        self._root = (
            commit_links(found[1], store.id_size)[0] if found and found[0] == COMMIT else b""
        )

    def entry(self, path: bytes) -> tuple[int, bytes] | None:
        """Its mode and id."""
        entry: tuple[int, bytes] | None = (0o40000, self._root) if self._root else None
        for name in path.split(b"/"):
            entry = self._tree(entry[1]).get(name) if entry and entry[0] == 0o40000 else None
        return entry

    def _tree(self, tree: bytes) -> dict[bytes, tuple[int, bytes]]:
        if tree not in self._trees:
            found = self._store.read(tree)
            entries = tree_entries(found[1], len(tree)) if found and found[0] == TREE else []
            self._trees[tree] = {name: (int(mode, 8), each) for mode, name, each in entries}
        return self._trees[tree]


def _is(version: Version, entry: tuple[int, bytes] | None, contents: Contents) -> bool:
    if entry is None or version.size > MAX_FILE_BYTES:
        return False
    if version.kind == "folder":
        return entry[0] in (0o40000, 0o160000)
    mode = 0o120000 if version.kind == "link" else 0o100755 if version.mode & 0o100 else 0o100644
    content = contents.read(version.digest)
    forms = (content, content.replace(b"\r\n", b"\n"))
    return entry[0] == mode and any(blob_id(form, len(entry[1])) == entry[1] for form in forms)
