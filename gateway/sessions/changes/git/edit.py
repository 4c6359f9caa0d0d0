"""One change to what is inside one git folder: its locks, its conflicts and the files to write."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property

from gateway.core.changes import Bases
from gateway.core.repositories import ConfigChange, PartChange, RepositoryChange
from gateway.sandboxes.git.config import edited, is_partial, without_passwords
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.folders import Spot
from gateway.sandboxes.git.index import GITLINK, INTENT_TO_ADD
from gateway.sandboxes.git.names import INCIDENTAL, STASH_LOG, kind_of
from gateway.sandboxes.git.places import Place
from gateway.sandboxes.git.refs import ids_in_reflog, lines_of, packed_without, target_of
from gateway.sessions.changes.git.index_edit import IndexEdit
from gateway.store.contents import Contents


class Edit:
    """It reads the folder when first asked, which must be after the locks are taken.

    A value that is already the new one is neither a conflict nor written again.
    """

    def __init__(self, change: RepositoryChange, place: Place, contents: Contents) -> None:
        self.change = change
        self.place = place
        self._contents = contents

    def locked_names(self) -> list[str]:
        change = self.change
        names = {ref.name for ref in (*change.refs, *change.premises)}
        names |= {log.name.removeprefix("logs/") for log in change.reflogs}
        # A ref that gives way to a folder of its name has no room for locks below it.
        names = {name for name in names if not self._below_a_file(name)}
        names |= {part.name for part in change.state if part.name == "shallow"}
        if any(ref.new is None for ref in change.refs):
            names.add("packed-refs")
        if change.index or change.premises:
            names.add("index")
        if change.config or (change.old_checkout != change.new_checkout and not change.main):
            names.add("config")
        return sorted(names)

    def conflicts(self, bases: Bases) -> list[str]:
        change, place = self.change, self.place
        found = [
            ref.name
            for ref in (*change.refs, *change.premises)
            if place.ref(ref.name) not in (ref.old, ref.new)
        ]
        found += self._crowded_refs()
        if moving := {name for name in self._refs if name.startswith("refs/heads/")}:
            found += moving & place.branches_in_use_outside(bases)
        found += [
            part.name
            for part in change.state
            if part.name not in INCIDENTAL and self._digest(part.name) not in (part.old, part.new)
        ]
        found += [key.name for key in change.config if self._values(key) not in (key.old, key.new)]
        return [*found, "index"] if self._index and self._index.conflicts else found

    def dangling(self, has: Callable[[bytes], bool]) -> list[str]:
        """What would name an object that is no longer there."""
        found = [
            name
            for name, value in self._refs.items()
            if value and not target_of(value) and not has(bytes.fromhex(value))
        ]
        if self._index and not is_partial(self.place.config):
            entries = self._index.entries()
            if not all(e.mode == GITLINK or e.flags & INTENT_TO_ADD or has(e.id) for e in entries):
                found.append("index")
        stash = lines_of(self._state.get(STASH_LOG) or b"")
        return found if all(self._is_whole(line, has) for line in stash) else [*found, "refs/stash"]

    @property
    def is_done(self) -> bool:
        return not (self._refs or self._config or (self._index and self._index.due))

    def leftovers(self) -> list[str]:
        """What the user has added, and would lose if the folder were removed."""
        own, known = self.place.own, {ref.name for ref in self.change.refs}
        names = [f"{top}/{name}" for top in ("refs", "hooks") for name, _ in (own / top).files()]
        names += [] if self.change.main else self.place.packed
        found = [name for name in names if name not in known and kind_of(name)]
        return found if IndexEdit(*self._index_inputs).empties else [*found, "index"]

    def files(
        self, worktree: Spot, has: Callable[[bytes], bool], resuming: bool
    ) -> Iterator[tuple[str, bytes | None]]:
        """Each name with its new content or None, in an order that a crash may interrupt."""
        place, deleted = self.place, [name for name, new in self._refs.items() if new is None]
        if not place.packed.keys().isdisjoint(deleted):
            yield "packed-refs", packed_without((place / "packed-refs").read() or b"", set(deleted))
        gone = dict.fromkeys(ref.name for ref in self.change.refs if ref.new is None)
        yield from ((name, None) for name in deleted)
        yield from ((f"logs/{name}", None) for name in gone)
        if self._config:
            yield "config", edited((place / "config").read() or b"", self._config)
        yield from self._state.items()
        if self._index and self._index.due:
            yield "index", self._index.content(worktree)
        for name in self._logs:
            if name.removeprefix("logs/") not in gone:
                yield name, self._reflog(name, has, resuming or self.is_done) or None
        for name in sorted(self._refs, reverse=True):
            if value := self._refs[name]:
                yield name, os.fsencode(f"{value}\n")

    @cached_property
    def _refs(self) -> dict[str, str | None]:
        return {
            ref.name: ref.new for ref in self.change.refs if self.place.ref(ref.name) != ref.new
        }

    @cached_property
    def _logs(self) -> dict[str, list[PartChange]]:
        steps: dict[str, list[PartChange]] = {}
        for step in self.change.reflogs:
            steps.setdefault(step.name, []).append(step)
        return steps

    @cached_property
    def _state(self) -> dict[str, bytes | None]:
        return {
            part.name: None if part.new is None else self._contents.read(part.new)
            for part in self.change.state
            if self._digest(part.name) != part.new
        }

    @cached_property
    def _config(self) -> dict[str, tuple[str, ...]]:
        due = {}
        for key in self.change.config:
            if self._values(key) != key.new:
                in_full = key.new_in_full and os.fsdecode(self._contents.read(key.new_in_full))
                due[key.name] = tuple(in_full.split("\n")) if in_full else key.new
        return due

    @property
    def _index_inputs(self) -> tuple[tuple[PartChange, ...], Place, int, Contents]:
        return self.change.index, self.place, self.change.id_size, self._contents

    @cached_property
    def _index(self) -> IndexEdit | None:
        return IndexEdit(*self._index_inputs) if self.change.index else None

    def _values(self, key: ConfigChange) -> tuple[str, ...]:
        return tuple(map(without_passwords, self.place.config.get(key.name, ())))

    def _digest(self, name: str) -> str | None:
        content = (self.place / name).read()
        return None if content is None else hashlib.sha256(content).hexdigest()

    def _below_a_file(self, name: str) -> bool:
        while "/" in (name := name.rpartition("/")[0]):
            if (self.place / name).status() and not (self.place / name).is_folder():
                return True
        return False

    def _crowded_refs(self) -> list[str]:
        """`a` and `a/b` cannot both be refs."""
        new = {ref.name for ref in self.change.refs if ref.old is None and self._refs.get(ref.name)}
        if not new:
            return []
        loose = (f"refs/{name}" for name, _ in (self.place / "refs").files())
        names = {name for name in (*loose, *self.place.packed) if not name.endswith(".lock")}
        names = new | {name for name in names if self._refs.get(name, name)}
        found: list[str] = []
        for name in names:
            above = name
            while above := above.rpartition("/")[0]:
                if above in names:
                    found += new & {name, above}
        return found

    def _reflog(self, name: str, has: Callable[[bytes], bool], may_be_done: bool) -> bytes:
        """Lines only come and go, so nothing that the user's git has logged meanwhile is lost."""
        lines, added = lines_of((self.place / name).read() or b""), list[bytes]()
        for step in self._logs[name]:
            if step.old:
                going = Counter(lines_of(self._contents.read(step.old)))
                added = _without(added, going)
                lines = _without(lines, going)
            added += lines_of(self._contents.read(step.new)) if step.new else ()
        added = [line for line in added if self._is_whole(line, has)]
        return b"".join(lines if may_be_done and lines[-len(added) :] == added else lines + added)

    def _is_whole(self, line: bytes, has: Callable[[bytes], bool]) -> bool:
        try:
            return all(map(has, ids_in_reflog(line, self.change.id_size)))
        except Malformed:
            return True  # The user's own git wrote it, and an undo is putting it back.


def _without(lines: list[bytes], going: Counter[bytes]) -> list[bytes]:
    """The last of equal lines goes first. `going` is left with those that were not there."""
    kept = []
    for line in reversed(lines):
        if going[line]:
            going[line] -= 1
        else:
            kept.append(line)
    return kept[::-1]
