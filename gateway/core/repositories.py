"""What a change set does to a git repository, by meaning and not by file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

# What becomes of the git folder itself. Only undoing its creation ever removes one.
Fate = Literal["kept", "created", "removed", "set_aside", "restored"]
_OPPOSITE: dict[Fate, Fate] = {
    "kept": "kept",
    "created": "removed",
    "removed": "created",
    "set_aside": "restored",
    "restored": "set_aside",
}
_BOOKKEEPING = ("ORIG_HEAD", "AUTO_MERGE")


@dataclass(frozen=True, slots=True)
class RefChange:
    name: str
    # An object's id, `ref: NAME` for a symbolic ref, or None if the ref does not exist.
    old: str | None
    new: str | None


@dataclass(frozen=True, slots=True)
class PartChange:
    """A file of the git folder, or some of its lines or entries."""

    name: str
    # Digests in the content store, or None for nothing.
    old: str | None
    new: str | None


@dataclass(frozen=True, slots=True)
class ConfigChange:
    # As `git config` spells it.
    name: str
    # The key's values, without passwords.
    old: tuple[str, ...]
    new: tuple[str, ...]
    # If the values have a password: the digest of their full text, one on each line.
    old_in_full: str | None = None
    new_in_full: str | None = None


@dataclass(frozen=True, slots=True)
class NewObjects:
    """Verified objects that the base lacked. Each string is a digest in the content store."""

    pack: str
    pack_index: str
    # The ids of the base's objects that these refer to, joined.
    needs: str
    # In a partial clone: they refer to objects that only the remote has.
    promisor: bool = False
    lfs: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class RepositoryChange:
    # The top of its working tree, as the sandbox sees it.
    worktree: str
    refs: tuple[RefChange, ...] = ()
    # Its git folder as the sandbox sees it, if that is not `.git` in the working tree.
    folder: str | None = None
    # For a linked worktree: the git folder whose objects, branches and config it shares.
    main: str | None = None
    # The length of an object's id, in bytes.
    id_size: int = 20
    # Refs that do not move, but that the index and the files rest on.
    premises: tuple[RefChange, ...] = ()
    # Whole files, such as those of an unfinished merge.
    state: tuple[PartChange, ...] = ()
    # Only the entries and the lines that go and come, oldest change first.
    index: tuple[PartChange, ...] = ()
    reflogs: tuple[PartChange, ...] = ()
    config: tuple[ConfigChange, ...] = ()
    objects: tuple[NewObjects, ...] = ()
    # The working tree whose `.git` file names the folder, before and after.
    old_checkout: str | None = None
    new_checkout: str | None = None
    fate: Fate = "kept"
    # Where the folder is while it is set aside.
    aside: str | None = None

    @property
    def git_folder(self) -> str:
        return self.folder or f"{self.worktree}/.git"

    def __bool__(self) -> bool:
        parts = self.refs or self.state or self.index or self.reflogs or self.config
        return bool(parts) or self.fate != "kept" or self.old_checkout != self.new_checkout

    @property
    def is_only_bookkeeping(self) -> bool:
        """As after `git stash; git stash pop`, which leaves only notes of where HEAD has been."""
        state = tuple(each for each in self.state if each.name not in _BOOKKEEPING)
        return not replace(self, state=state, reflogs=())

    def describe(self) -> tuple[str, ...]:
        """For a person: one line for each thing that changes besides refs, such as a config key."""
        kind = "worktree" if self.main else "repository"
        lines = {
            "kept": [],
            "created": [f"the {kind} is created"],
            "removed": [f"the {kind} is removed"],
            "set_aside": [f"the {kind} is removed, and its git folder is kept in {self.aside}"],
            "restored": [f"the {kind} is restored"],
        }[self.fate]
        if self.fate == "kept" and self.old_checkout != self.new_checkout:
            where = self.new_checkout
            lines.append(f"it is checked out in {where}" if where else "its checkout is removed")
        if self.index:
            lines.append("the index changes")
        for key in self.config:
            values = ", ".join(key.new)
            lines.append(f"config {key.name} " + (f"= {values}" if key.new else "is removed"))
        if names := sorted({each.name.removeprefix("logs/refs/") for each in self.state}):
            tops = dict.fromkeys(n if n.startswith("info/") else n.split("/")[0] for n in names)
            lines.append(f"git's state changes: {', '.join(tops)}")
        if self.reflogs and not (lines or self.refs):
            lines.append("the reflog changes")
        return tuple(lines)

    def digests(self) -> Iterator[str]:
        """What it needs from the content store."""
        for part in (*self.state, *self.index, *self.reflogs):
            yield from filter(None, (part.old, part.new))
        for key in self.config:
            yield from filter(None, (key.old_in_full, key.new_in_full))
        for added in self.objects:
            yield from (added.pack, added.pack_index, added.needs, *added.lfs)

    def inverse(self) -> "RepositoryChange":
        """It keeps `objects`, which undoing the undo needs."""
        return replace(
            self,
            refs=tuple(RefChange(ref.name, ref.new, ref.old) for ref in self.refs),
            state=_backwards(self.state),
            index=_backwards(self.index),
            reflogs=_backwards(self.reflogs),
            config=tuple(
                ConfigChange(key.name, key.new, key.old, key.new_in_full, key.old_in_full)
                for key in self.config
            ),
            old_checkout=self.new_checkout,
            new_checkout=self.old_checkout,
            fate=_OPPOSITE[self.fate],
        )


def _backwards(parts: tuple[PartChange, ...]) -> tuple[PartChange, ...]:
    return tuple(PartChange(part.name, part.new, part.old) for part in reversed(parts))
