"""A base on disk, described as a dict, and the change sets between two descriptions.

In a description, a string is a file's text. Parent folders need not be listed.
"""

import os
import random
import stat
import uuid
from dataclasses import dataclass
from pathlib import Path

from gateway.core.changes import ChangeSet, FileChange, Version
from gateway.sessions.changes.apply import BaseWriter
from gateway.store.contents import ChangeStorage, Contents


@dataclass(frozen=True)
class File:
    text: str
    mode: int = 0o644


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Folder:
    mode: int = 0o755


def whole(tree: dict) -> dict:
    full = {str(parent): Folder() for path in tree for parent in Path(path).parents[:-1]}
    return full | {
        path: File(each) if isinstance(each, str) else each for path, each in tree.items()
    }


def random_tree(chance: random.Random) -> dict:
    tree, folders = {}, [""]
    while folders:
        folder = folders.pop()
        for name in chance.sample(["a", "a.b", "c", "\udcff \n"], chance.randint(0, 4)):
            path, kind = folder + name, chance.random()
            if kind < 0.45 and path.count("/") < 3:
                tree[path] = Folder(chance.choice([0o755, 0o755, 0o700, 0o555]))
                folders.append(f"{path}/")
            elif kind < 0.6:
                tree[path] = Link(chance.choice(["a", "..", "missing"]))
            else:
                tree[path] = File(
                    chance.choice(["", "1", "2"]), chance.choice([0o644, 0o755, 0o400])
                )
    return tree


class Base:
    def __init__(self, top: Path, tree: dict | None = None, folder: Path | None = None) -> None:
        self.folder = folder or top / "base"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.bases = {"/workspace": self.folder}
        self.contents = Contents(top / "contents")
        self.journals = top / "journals"
        self.writer = BaseWriter(ChangeStorage(self.contents, self.journals, lambda _: self.folder))
        self.first = whole(tree or {})
        for path, each in sorted(self.first.items()):
            if isinstance(each, Folder):
                (self.folder / path).mkdir()
            elif isinstance(each, Link):
                (self.folder / path).symlink_to(each.target)
            else:
                (self.folder / path).write_text(each.text)
        for path, each in sorted(self.first.items(), reverse=True):
            if not isinstance(each, Link):
                (self.folder / path).chmod(each.mode)

    def read(self) -> dict:
        tree = {}
        for folder, folders, files in os.walk(self.folder):
            for path in (Path(folder, name) for name in folders + files):
                mode, key = path.lstat().st_mode, str(path.relative_to(self.folder))
                if stat.S_ISLNK(mode):
                    tree[key] = Link(os.readlink(path))
                elif stat.S_ISDIR(mode):
                    tree[key] = Folder(stat.S_IMODE(mode))
                else:
                    tree[key] = File(path.read_text(), stat.S_IMODE(mode))
        return tree

    def version(self, each: str | File | Link | Folder | None) -> Version | None:
        if each is None:
            return None
        if isinstance(each, Folder):
            return Version("folder", each.mode)
        if isinstance(each, Link):
            return Version("link", 0o777, *self.contents.add([each.target.encode()]))
        file = File(each) if isinstance(each, str) else each
        return Version("file", file.mode, *self.contents.add([file.text.encode()]))

    def change(self, path: str, before, after) -> FileChange:
        return FileChange(f"/workspace/{path}", self.version(before), self.version(after))

    def changes(self, after: dict, before: dict | None = None) -> ChangeSet:
        old, new = self.first if before is None else whole(before), whole(after)
        paths = sorted(path for path in old | new if old.get(path) != new.get(path))
        return set_of(*(self.change(path, old.get(path), new.get(path)) for path in paths))

    def apply(self, changes: ChangeSet) -> None:
        self.writer.apply(changes, self.bases)

    def save(self, path: str, text: str) -> None:
        """As an editor does, by rename."""
        draft = self.folder.parent / "draft"
        draft.write_text(text)
        draft.chmod(0o644)
        draft.replace(self.folder / path)


def set_of(*files: FileChange) -> ChangeSet:
    return ChangeSet(uuid.uuid4().hex, files)
