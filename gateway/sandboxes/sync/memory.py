"""What the gateway remembers about one copy, in a log that outlasts a crash of the process."""

import marshal
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")
_SIZE_BYTES = 4
_MARSHAL_VERSION = 4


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
    """It blocks, and raises OSError. No sandbox can reach its file. With no file, it saves nothing.

    It is not flushed: after a power cut the copy's own files cannot be trusted either.
    """

    def __init__(self, file: Path | None) -> None:
        self._tables: dict[str, Table[Any]] = {}
        self._log: int | None = None
        self._size = 0
        if file is None:
            return
        self._load(file)
        # A new file drops the log's history, and is out of reach of a replica that lost its lease.
        draft = file.with_suffix(f".{secrets.token_hex(4)}")
        self._log = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            self._append({name: dict(table) for name, table in self._tables.items()})
            draft.replace(file)
        except OSError:
            self.close()
            draft.unlink()
            raise

    def close(self) -> None:
        log, self._log = self._log, None
        if log is not None:
            os.close(log)

    def table(self, name: str) -> Table[Any]:
        return self._tables.setdefault(name, Table())

    def save(self) -> None:
        """All that has changed is saved, or none of it."""
        changed = {name: table for name, table in self._tables.items() if table.unsaved}
        if changed:
            self._append({name: {k: t.get(k) for k in t.unsaved} for name, t in changed.items()})
        for table in changed.values():
            table.unsaved = set()

    def _load(self, file: Path) -> None:
        # The last record may have been cut short.
        with suppress(FileNotFoundError, EOFError, ValueError), file.open("rb") as log:
            while size := int.from_bytes(log.read(_SIZE_BYTES)):
                for name, values in marshal.loads(log.read(size)).items():
                    table = self.table(name)
                    table.update(values)
                    for key in [key for key, value in values.items() if value is None]:
                        del table[key]

    def _append(self, changes: dict[str, dict[str, Any]]) -> None:
        if self._log is None:
            return
        data = marshal.dumps(changes, _MARSHAL_VERSION)
        rest, end = memoryview(len(data).to_bytes(_SIZE_BYTES) + data), self._size
        try:
            while rest:
                written = os.pwrite(self._log, rest, end)
                rest, end = rest[written:], end + written
        except OSError:
            os.ftruncate(self._log, self._size)
            raise
        self._size = end
