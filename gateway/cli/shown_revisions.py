"""The revision of each session's staged work that `callgate diff` last showed this user."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from gateway.cli.output import say
from gateway.core.errors import CallgateError
from gateway.store.trust import TrustStore


@dataclass(frozen=True, slots=True)
class ShownRevision:
    session: str

    def read(self) -> str | None:
        try:
            # An empty file is a write that was cut short, and must match no revision.
            return self._file.read_text() or "unknown"
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise CallgateError(f"{self._file} cannot be read: {error.strerror}.") from None

    def write(self, revision: str | None) -> None:
        try:
            if revision is None:
                self._file.unlink(missing_ok=True)
            else:
                self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._file.write_text(revision)
        except OSError as error:
            say(f"{self._file} cannot be written: {error.strerror}. Apply with --revision.")

    @property
    def _file(self) -> Path:
        # Not in the state directory, which a user of a remote gateway does not have.
        return TrustStore.of_user().folder.with_name("shown") / f"{quote(self.session, '')}.txt"
