"""Saved agent runs: each one's options, and the framework's state of its conversation."""

import fcntl
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from gateway.core.errors import ConfigError, Conflict, NotFound
from gateway.core.sessions import Mode
from gateway.core.values import JsonObject, new_id
from gateway.host.system import flush

_ID = re.compile(r"run_[0-9a-f]+")


class Run(BaseModel):
    """Saved to disk, so fields may be added but not renamed. It holds no token or API key."""

    id: str = Field(default_factory=lambda: new_id("run"))
    started_in: str
    model: str | None = None
    base_url: str | None = None
    context_window: int = 128_000
    workspace: str | None = None
    profile: str | None = None
    mode: Mode | None = None
    staged: bool = False
    planning: bool = False
    session_id: str | None = None
    has_request: bool = False
    # True while the model has not finished the current request.
    working: bool = False
    # Idempotency keys of the calls that background agents made for that request.
    background_keys: list[str] = []
    conversation: JsonObject | None = None


class Runs:
    """The folder of saved runs. Only its owner may read it, since runs contain code and output."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "agent"
        self._saving = threading.Lock()

    def latest_in(self, directory: Path) -> str:
        """The id of the latest run started there, skipping runs that only ran a slash command."""
        for file in sorted(self._folder.glob("run_*.json"), key=os.path.getmtime, reverse=True):
            with suppress(ConfigError):
                run = self.load(file.stem)
                if run.started_in == str(directory) and (run.has_request or run.planning):
                    return file.stem
        raise NotFound(f"No run was started in {directory}. Name one with --run.")

    def load(self, run_id: str) -> Run:
        file = self._file(run_id, "json")
        try:
            return Run.model_validate_json(file.read_bytes())
        except FileNotFoundError:
            raise NotFound(f"There is no run {run_id} in {self._folder}.") from None
        except (OSError, ValidationError):
            raise ConfigError(f"{file} is damaged or unreadable, so it cannot resume.") from None

    @contextmanager
    def locked(self, run_id: str) -> Iterator[None]:
        """Locks the run. Two processes would each send its next calls, with different keys."""
        try:
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            lock = self._file(run_id, "lock").open("a")
        except OSError as error:
            raise ConfigError(f"{self._folder} cannot hold runs: {error.strerror}.") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Conflict(f"Another process is working on {run_id}.") from None
            yield

    def save(self, run: Run) -> None:
        """Writes atomically and syncs, since the run holds the keys of calls about to be sent."""
        with self._saving:
            self._write(run)

    def _write(self, run: Run) -> None:
        draft = self._file(run.id, "new")
        try:
            with draft.open("wb") as file:
                file.write(run.model_dump_json().encode())
                file.flush()
                flush(file.fileno())
            draft.replace(self._file(run.id, "json"))
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                flush(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise ConfigError(f"{draft} cannot be saved: {error.strerror}.") from None

    def _file(self, run_id: str, suffix: str) -> Path:
        if not _ID.fullmatch(run_id):
            raise NotFound(f"{run_id!r} is not a run's id, which starts with run_.")
        return self._folder / f"{run_id}.{suffix}"
