"""Every version of every file that a repository's refs, logs and indexes lead to. It blocks."""

import re
import threading
from collections.abc import Iterable
from functools import cache

from gateway.core.bounded import MB, BoundedCache
from gateway.sandboxes.git import object_checks as checks
from gateway.sandboxes.git.errors import TooLarge
from gateway.sandboxes.git.index import GITLINK, Index
from gateway.sandboxes.git.objects import BLOB, COMMIT, TAG, TREE, ObjectStore

MAX_ENTRIES = 1_000_000
# Of the paths alone. In deeply nested trees they grow faster than the entries do.
MAX_PATH_BYTES = 128 * MB
# What is kept for an entry, besides its path.
_ENTRY_BYTES = 300
_LINKS = re.compile(rb"(?m)^(?:tree|parent|object) ([0-9a-f]{40}|[0-9a-f]{64})$")
_FOLDER_MODES = (b"40000", b"040000")
_GITLINK_MODE = b"%o" % GITLINK

# Reading a long history takes seconds, so the sessions of one base share it.
_recent = BoundedCache[str, "FileVersions"](128 * MB)
_recent_lock = threading.Lock()


class FileVersions:
    """It only grows, so a version keeps its name after its branch or stash is dropped.

    Hold `lock` while adding. Methods raise Malformed or OSError, and may then be called again.
    """

    def __init__(self, known: "FileVersions | None" = None, shared_as: str = "") -> None:
        """It leaves out what `known` has."""
        self._shared_as = shared_as
        self.lock = threading.Lock()
        # Each object that was reached, and how many were reached before it.
        self.reached: dict[bytes, int] = {}
        # Each path with a blob that it has held. The path is empty if a ref names the blob.
        self.versions: list[tuple[bytes, bytes]] = []
        self._known = known
        # By folder, with its slash: the tree entries that were seen there.
        self._entries: dict[bytes, set[bytes]] = {}
        self.count = self._path_bytes = 0
        # The commits, tags and top trees that were queued.
        self._roots: set[bytes] = set()
        # Objects to read, each with the folder that it stands for if it is a tree.
        self._waiting: list[tuple[bytes, bytes]] = []
        # Those that the store lacked, as a shallow clone does. A fetch may bring them.
        self._missing: list[tuple[bytes, bytes]] = []
        # The LFS object that each blob names, for as many of `versions` as have been looked at.
        self._pointers: dict[bytes, str] = {}
        self._pointers_read = 0

    def add_roots(self, ids: Iterable[bytes]) -> None:
        known = self._known._roots if self._known else ()
        for object_id in ids:
            if object_id not in self._roots and object_id not in known:
                self._roots.add(object_id)
                self._waiting.append((object_id, b""))
                self.count += 1

    def add_index(self, index: Index) -> None:
        by_folder: dict[bytes, list[bytes]] = {}
        for entry in index:
            above, slash, name = entry.name.rstrip(b"/").rpartition(b"/")
            raw = b"%o %b\0%b" % (entry.mode, name, entry.id)
            by_folder.setdefault(above + slash, []).append(raw)
        for folder, entries in by_folder.items():
            self._add_entries(folder, entries, index.id_size)

    def follow(self, store: ObjectStore) -> None:
        """Reads all that the roots and indexes lead to."""
        try:
            self._follow(store)
        finally:
            if self._shared_as:
                _recent.keep(self._shared_as, self, self.size)

    @property
    def size(self) -> int:
        return _ENTRY_BYTES * (self.count + 10) + self._path_bytes

    def _follow(self, store: ObjectStore) -> None:
        waiting = self._waiting
        waiting += self._missing
        self._missing.clear()
        while waiting:
            if self.count > MAX_ENTRIES:
                raise TooLarge(f"its history has over {MAX_ENTRIES:,} commits and file versions")
            position = len(waiting) - 1
            self._read(store, *waiting[position])
            del waiting[position]

    def lfs_pointers(self, store: ObjectStore) -> dict[bytes, str]:
        """The LFS object that each blob names, if any."""
        for _, blob in self.versions[self._pointers_read :]:
            content = store.read_small(blob, checks.MAX_LFS_POINTER_BYTES)
            if content and (name := checks.lfs_object_named_by(content)):
                self._pointers[blob] = name
            self._pointers_read += 1
        return self._pointers

    def _read(self, store: ObjectStore, object_id: bytes, folder: bytes) -> None:
        kind = TREE if folder else store.kind(object_id)
        if kind == BLOB:
            self._add_version(b"", object_id)
            return
        if (found := store.read(object_id)) is None:
            self._missing.append((object_id, folder))
            return
        kind, content = found
        if kind in (COMMIT, TAG):
            named = _LINKS.findall(content.partition(b"\n\n")[0])
            self.add_roots(bytes.fromhex(each.decode()) for each in reversed(named))
        elif kind == TREE:
            self._add_entries(folder, _tree_entry(store.id_size).findall(content), store.id_size)
        else:  # A blob where a folder should be: it has no name by which to judge it.
            return
        self.reached.setdefault(object_id, len(self.reached))

    def _add_entries(self, folder: bytes, entries: Iterable[bytes], id_size: int) -> None:
        seen = self._entries.setdefault(folder, set())
        new = set(entries) - seen
        if self._known:
            new -= self._known._entries.get(folder, set())
        path_bytes = self._path_bytes + len(folder) * len(new) + sum(map(len, new))
        if path_bytes > MAX_PATH_BYTES:
            raise TooLarge(f"the paths in its history take over {MAX_PATH_BYTES // MB} MB")
        self._path_bytes = path_bytes
        seen |= new
        self.count += len(new)
        for raw in new:
            mode, _, name = raw[: -id_size - 1].partition(b" ")
            if mode in _FOLDER_MODES:
                self._waiting.append((raw[-id_size:], b"%b%b/" % (folder, name)))
            elif mode != _GITLINK_MODE:
                self._add_version(folder + name, raw[-id_size:])

    def _add_version(self, path: bytes, blob: bytes) -> None:
        self.versions.append((path, blob))
        self.reached.setdefault(blob, len(self.reached))


def shared_versions(objects_folder: str) -> FileVersions:
    with _recent_lock:
        versions = _recent.get(objects_folder) or FileVersions(shared_as=objects_folder)
        return _recent.keep(objects_folder, versions, versions.size)


@cache
def _tree_entry(id_size: int) -> re.Pattern[bytes]:
    return re.compile(rb"(?s)[0-7]+ [^\0]+\0.{%d}" % id_size)
