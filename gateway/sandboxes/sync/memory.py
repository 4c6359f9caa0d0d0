"""What the gateway remembers about one copy, in a log that outlasts a crash of the process."""

import marshal
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")
_SIZE_BYTES = 4
_MARSHAL_VERSION = 4
_KEYS_IN_A_RECORD = 5000


class Table(dict[str, Value], Generic[Value]):
    """A dict whose changes are saved if they are made with `put` and `drop`.

    Values are what `marshal` can store, but not None.
    """

    def __init__(self) -> None:
        super().__init__()
        self.unsaved: set[str] = set()

    def put(self, key: str, value: Value) -> None:
        if self.get(key) != value:
            self[key] = value
            self.unsaved.add(key)

    def drop(self, key: str) -> None:
        if self.pop(key, None) is not None:
            self.unsaved.add(key)

    def drop_all(self) -> None:
        self.unsaved.update(self)
        self.clear()


class Memory:
    """It blocks, and raises OSError. No sandbox can reach its file.

    It is not flushed: after a power cut the copy's own files cannot be trusted either.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._tables: dict[str, Table[Any]] = {}
        self._size = logged = 0
        with suppress(FileNotFoundError), file.open("rb") as log:
            while size := int.from_bytes(log.read(_SIZE_BYTES)):
                if len(record := log.read(size)) < size:
                    break  # A crash cut it short, and the next save writes over it.
                logged += self._replay(marshal.loads(record))
                self._size = log.tell()
        if logged > 2 * sum(map(len, self._tables.values())) + _KEYS_IN_A_RECORD:
            self._compact()

    def table(self, name: str) -> Table[Any]:
        return self._tables.setdefault(name, Table())

    def save(self) -> None:
        """All that has changed is saved, or none of it."""
        changes = {
            name: {key: table.get(key) for key in table.unsaved}
            for name, table in self._tables.items()
            if table.unsaved
        }
        if not changes:
            return
        with open(os.open(self._file, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as log:
            log.truncate(self._size)
            log.seek(self._size)
            size = log.write(_record(changes))
        self._size += size
        for name in changes:
            self._tables[name].unsaved = set()

    def _replay(self, changes: dict[str, dict[str, Any]]) -> int:
        for name, values in changes.items():
            table = self.table(name)
            table.update(values)
            for key in [key for key, value in values.items() if value is None]:
                del table[key]
        return sum(map(len, changes.values()))

    def _compact(self) -> None:
        draft = self._file.with_suffix(".draft")
        size = draft.write_bytes(_record({name: dict(t) for name, t in self._tables.items()}))
        draft.replace(self._file)
        self._size = size


def _record(changes: dict[str, dict[str, Any]]) -> bytes:
    data = marshal.dumps(changes, _MARSHAL_VERSION)
    return len(data).to_bytes(_SIZE_BYTES) + data
