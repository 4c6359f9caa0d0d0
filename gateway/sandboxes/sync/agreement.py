"""What a base and a copy last agreed on, and where each has moved on since. No I/O."""

from collections.abc import Callable, Iterable, Mapping

from gateway.sandboxes.sync.memory import Memory, Table
from gateway.sandboxes.trees.stamps import STAMP_SIZE, is_file, is_folder, is_link, status_of

_NOTHING = bytes(STAMP_SIZE)


class Agreement:
    """Each path has a stamp for the base and one for the copy. An empty one means no file.

    A path with only the copy's stamp stays in the sandbox. One with only the base's is a folder
    that the sandbox removed, and that the base keeps for what the sandbox could not see in it.
    """

    def __init__(self, memory: Memory) -> None:
        self._stamps: Table[bytes] = memory.table("stamps")
        # Paths whose version in the copy must give way to the base's, even after a crash.
        self.stale: Table[bool] = memory.table("stale")
        # Paths that both sides have, where the copy's version is one that never landed.
        self._apart: Table[bool] = memory.table("apart")
        # When each of the user's saves entered the copy, while a command was running.
        self.entered: Table[int] = memory.table("entered")
        # What a crash could leave half done: the base's stamps for the paths that are being sent,
        # and the copy's for those of a change set that is recorded.
        self.underway: Table[dict[str, bytes]] = memory.table("underway")
        # Paths that changed in the base, and have not entered the copy.
        self.moved: set[str] = set()
        # Paths that changed in the copy, with their new stamps, and have not been taken.
        self.ahead: dict[str, bytes] = {}

    def __len__(self) -> int:
        return len(self._stamps)

    def paths(self) -> Iterable[str]:
        return self._stamps.keys()

    def of(self, path: str) -> tuple[bytes, bytes]:
        """The base's stamp and the copy's."""
        both = self._stamps.get(path)
        if both is None:
            return b"", b""
        base, copy = both[:STAMP_SIZE], both[STAMP_SIZE:]
        return b"" if base == _NOTHING else base, copy

    def in_copy(self, path: str) -> bytes:
        """The copy's stamp at its last listing."""
        return self.ahead[path] if path in self.ahead else self.of(path)[1]

    def count_in_copy(self) -> int:
        return sum(len(both) > STAMP_SIZE for both in self._stamps.values())

    def only_in_copy(self) -> list[str]:
        return [path for path, both in self._stamps.items() if both.startswith(_NOTHING)]

    def unlike(self) -> list[str]:
        """The paths at which the two sides were left to differ."""
        stamps = self._stamps.items()
        one_sided = (
            p for p, both in stamps if len(both) == STAMP_SIZE or both.startswith(_NOTHING)
        )
        return [*one_sided, *self._apart]

    def differing(self, base: Mapping[str, bytes]) -> set[str]:
        """Given all that the bases hold: the paths at which that is not what was agreed."""
        stamps = self._stamps
        found = {
            path for path, stamp in base.items() if not stamps.get(path, b"").startswith(stamp)
        }
        return found | {path for path in stamps.keys() - base.keys() if self.of(path)[0]}

    def agree(self, path: str, base: bytes, copy: bytes) -> None:
        self._record(path, base, copy)
        self.moved.discard(path)
        self.stale.drop(path)
        self._apart.drop(path)

    def accept(self, path: str, copy: bytes) -> None:
        """The copy's version is no longer a change to take, and the base is not to have it."""
        self._record(path, base := self.of(path)[0], copy)
        if base and copy:
            self._apart.put(path, True)

    def reject(self, path: str, copy: bytes) -> None:
        """The copy's version is to be replaced by the base's."""
        self.accept(path, copy)
        self.stale.put(path, True)

    def behind(self) -> set[str]:
        """The paths at which the copy is waiting for the base's version."""
        return {*self.moved, *self.stale}

    def recover_taken(self, in_base: Callable[[str], bytes]) -> None:
        """After a crash, and before the copy is listed: a recorded set is not taken twice."""
        for path, copy in self.underway.get("taken", {}).items():
            if _is_copy_of(base := in_base(path), copy):
                self.agree(path, base, copy)
            else:
                self.reject(path, copy)
        self.underway.drop("taken")

    def recover_sent(self) -> None:
        """Once the copy is listed: what was sent to it does not pass for the sandbox's work."""
        for path, base in self.underway.get("sent", {}).items():
            if (copy := self.ahead.get(path)) is None:
                continue
            # A path may have been cleared for its new version, or a new file only just made.
            before = self.of(path)[1]
            cleared = not copy and is_folder(base) != is_folder(before)
            begun = is_file(copy) and not (before or status_of(copy).size)
            if _is_copy_of(copy, base) or cleared or begun:
                self.reject(path, copy)
        self.underway.drop("sent")

    def _record(self, path: str, base: bytes, copy: bytes) -> None:
        self.ahead.pop(path, None)
        if base or copy:
            self._stamps.put(path, (base or _NOTHING) + copy)
        else:
            self._stamps.drop(path)


def _is_copy_of(one: bytes, other: bytes) -> bool:
    """A file keeps its time as it enters or lands. Any write since would have set another."""
    if not (one and other):
        return one == other
    if is_folder(one) or is_folder(other):
        return is_folder(one) and is_folder(other)
    first, second = status_of(one), status_of(other)
    same = (first.size, first.mtime_ns) == (second.size, second.mtime_ns)
    return same and is_link(one) == is_link(other) and not (first.mode ^ second.mode) & 0o377
