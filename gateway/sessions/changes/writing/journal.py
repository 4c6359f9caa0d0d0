"""How far applying a change set has come, for whichever gateway has to finish it."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Any

from gateway.core.changes import Version
from gateway.host.system import flush, flush_path
from gateway.sessions.changes.writing.plan import Plan, Step
from gateway.store.contents import write_all


class Phase(Enum):
    # Every temporary file is the gateway's own, and the base is otherwise as it was.
    STAGING = b"s"
    SWAPPING = b"w"
    # Every file is in place, and git may have begun to move refs.
    COMMITTING = b"c"
    REVERTING = b"r"
    # Only tidying is left.
    LANDED = b"l"
    DONE = b"d"


class Journal:
    """One byte for the phase, which a full disk still lets it overwrite, then lines of JSON."""

    def __init__(self, folder: Path, change_set_id: str) -> None:
        self.key = hashlib.sha256(change_set_id.encode()).hexdigest()[:24]
        self._path = folder / f"{self.key}.journal"
        self.phase: Phase | None = None
        self.plan = Plan()
        self.unlocked: dict[str, int] = {}
        # Whether the file's name is known to be safe from a power cut.
        self._listed = False

    def load(self) -> None:
        try:
            first, *lines = self._path.read_bytes().split(b"\n")
        except FileNotFoundError:
            return
        # A power cut can tear only a record that was not flushed, and so was never acted on.
        self.phase = next((each for each in Phase if each.value == first[:1]), Phase.STAGING)
        for line in lines:
            try:
                record = json.loads(line)
            except ValueError:
                continue
            if "unlocked" in record:
                self.unlocked.setdefault(record["unlocked"], record["mode"])
            else:
                steps = [
                    Step(path, before and Version(*before), after and Version(*after), anchor)
                    for path, before, after, anchor in record["steps"]
                ]
                self.plan = Plan(steps, record["remove"], record["modes"])

    def note_plan(self, plan: Plan) -> None:
        """It is flushed with the next mark. Until then nothing of the user's has been moved."""
        steps = [
            (step.path, _fields(step.before), _fields(step.after), step.anchor)
            for step in plan.steps
        ]
        self._append({"steps": steps, "remove": plan.folders_to_remove, "modes": plan.folder_modes})
        self.plan = plan

    def note_unlocked(self, path: str, mode: int) -> None:
        self._append({"unlocked": path, "mode": mode})
        self._flush()

    def mark(self, phase: Phase, *, flush: bool = True) -> None:
        with _opened(self._path, os.O_WRONLY) as fd:
            os.write(fd, phase.value)
        if flush:
            self._flush()
        self.phase = phase

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        self.phase, self.plan, self.unlocked, self._listed = None, Plan(), {}, False

    def _append(self, record: dict[str, Any]) -> None:
        new = self.phase is None
        with _opened(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
            self.phase = self.phase or Phase.STAGING
            start = Phase.STAGING.value if new else b""
            write_all(fd, start + b"\n" + json.dumps(record).encode())

    def _flush(self) -> None:
        with _opened(self._path, os.O_WRONLY) as fd:
            flush(fd, only_data=True)
        if not self._listed:
            flush_path(self._path.parent)
            self._listed = True


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    fd = os.open(path, flags, 0o600)
    try:
        yield fd
    finally:
        os.close(fd)


def _fields(version: Version | None) -> tuple[str, int, str, int, int] | None:
    if version is None:
        return None
    return version.kind, version.mode, version.digest, version.size, version.mtime_ns
