"""Starts and stops a gateway in the background. It exits by itself once nobody uses it."""

import fcntl
import hashlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from gateway.core.errors import ConfigError, Unavailable
from gateway.core.values import Frozen
from gateway.host.docker_endpoint import PATH_VARIABLES, find_endpoint
from gateway.server.config import Config
from gateway.server.state_dir import StateDirectory, is_locked

_POLL_S = 0.02
_START_S = 120
_LOG_LINES = 5
_FOR_CLIENTS = ("CALLGATE_URL", "CALLGATE_TOKEN", "CALLGATE_STATE_DIR")


class Startup(Frozen):
    """How the gateway was started, for whichever command has to start it again."""

    root: Path
    # It changes with whatever a running gateway does not reload.
    fingerprint: str
    # A digest of each variable that configures it.
    variables: dict[str, str]

    @classmethod
    def of(cls, root: Path, config: Config) -> "Startup":
        text = version("callgate") + config.model_dump_json(exclude={"state_dir", "port"})
        if config.sandbox.backend == "docker":
            text += repr(find_endpoint(config.sandbox.docker_host))
        content = config.file.read_bytes() if config.file.is_file() else b""
        fingerprint = hashlib.sha256(text.encode() + content).hexdigest()
        return cls(root=root, fingerprint=fingerprint, variables=_config_variables())


def _config_variables() -> dict[str, str]:
    return {
        name: hashlib.sha256(os.fsencode(value)).hexdigest()
        for name, value in os.environ.items()
        if name.startswith("CALLGATE_") and value and name not in _FOR_CLIENTS
    }


class OnDemand:
    def __init__(self, state: StateDirectory) -> None:
        self.state = state
        self.log = state.path / "gateway.log"
        self.pid_file = state.path / "on-demand.pid"
        # Each command that uses the gateway holds a shared lock on this.
        self.users_file = state.path / "users"
        self.startup_file = state.path / "on-demand.json"

    def startup(self) -> Startup | None:
        """None if `callgate run` has never started a gateway here."""
        with suppress(FileNotFoundError):
            return Startup.model_validate_json(self.startup_file.read_bytes())
        return None

    def pid(self) -> int | None:
        """None unless the gateway that is serving was started on demand."""
        with suppress(ValueError):
            return int(self.pid_file.read_text()) if is_locked(self.pid_file) else None
        return None

    @contextmanager
    def in_use(self, startup: Startup) -> Iterator[None]:
        """Starts the gateway unless one is serving, and keeps it from exiting."""
        self.state.prepare()
        with self.users_file.open("a") as users:
            with (self.state.path / "starting").open("a") as turn:
                fcntl.flock(turn, fcntl.LOCK_EX)
                if self.pid() and startup != self.startup():
                    self._stop_outdated(users.fileno())
                # This waits for a gateway that is exiting because it was idle.
                fcntl.flock(users, fcntl.LOCK_SH)
                if not self.state.is_serving():
                    self._start(startup)
            try:
                yield
            finally:
                os.utime(users.fileno())

    def stop(self) -> bool:
        """False if there was nothing to stop."""
        if (pid := self.pid()) is None:
            return False
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
        while self.pid() == pid:
            time.sleep(_POLL_S)
        return True

    def _stop_outdated(self, users: int) -> None:
        try:
            fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                "The gateway in use here was started with another config or folder. End the other "
                "`callgate run`, or run `callgate stop`, and try again."
            ) from None
        self.stop()

    def _start(self, startup: Startup) -> None:
        now = _config_variables()
        if differing := sorted({name for name, _ in now.items() ^ startup.variables.items()}):
            raise ConfigError(
                f"This project's gateway has stopped, and was started with another "
                f"{', '.join(differing)}. Set that as it was, or start it with `callgate run`."
            )
        self.users_file.touch()
        self.log.touch(0o600)
        with self.log.open("w") as log:
            # -P, or a folder named `gateway` in the project would be imported instead.
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    f"{__package__}.daemon",
                    self.state.path,
                    startup.root,
                ],
                cwd="/",
                env=os.environ
                | {x: os.path.abspath(os.environ[x]) for x in PATH_VARIABLES if os.getenv(x)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_S
        # Testing the state's lock any sooner could keep the gateway from taking it.
        while not (self.pid() and self.state.address()):
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                last = self.log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
                raise Unavailable("\n".join([f"The gateway did not start ({self.log}):", *last]))
            time.sleep(_POLL_S)
