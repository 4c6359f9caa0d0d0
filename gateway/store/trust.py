"""Records which configs and images the operator trusts, and which folders sandboxes could write.

The store is per user and not in a state directory, because an untrusted config could choose its own
state directory. All functions do blocking I/O.
"""

import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import structlog
from platformdirs import user_data_path

from gateway.core.errors import ConfigError
from gateway.host.names import as_stored, real_path

log = structlog.get_logger()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def places_of(file: Path) -> set[Path]:
    """The file's own path and its symlink target. Whoever can write either controls the content."""
    return {as_stored(file.parent.resolve() / file.name), real_path(file)}


@dataclass(frozen=True, slots=True)
class TrustStore:
    folder: Path

    @classmethod
    def of_user(cls) -> "TrustStore":
        return cls(real_path(user_data_path("callgate")) / "trust")

    def trusts(self, file: Path, content: bytes) -> bool:
        record = self._record(file)
        return os.path.exists(record) and record.read_text() == _digest(content)

    def trust(self, file: Path, content: bytes) -> None:
        self._keep(file, self._record(file), _digest(content))

    def recipe(self, file: Path) -> str | None:
        """What `trust_recipe` was last given for this Dockerfile or devcontainer."""
        record = self._record(file, "recipe")
        return record.read_text(encoding="utf-8") if os.path.exists(record) else None

    def trust_recipe(self, file: Path, recipe: str) -> None:
        self._keep(file, self._record(file, "recipe"), recipe)

    def revoke(self, file: Path) -> bool:
        """Returns whether it was trusted."""
        records = [self._record(file, kind) for kind in ("config", "recipe")]
        for record in (found := [each for each in records if os.path.exists(each)]):
            record.unlink()
        return bool(found)

    def _keep(self, file: Path, record: Path, text: str) -> None:
        try:
            self._write(record, text)
        except OSError as error:
            raise ConfigError(
                f"{self.folder} cannot record that {file} is trusted: {error.strerror}. Set "
                "XDG_DATA_HOME to a writable folder, or keep the config outside the workspace."
            ) from None

    def was_exposed(self, file: Path) -> bool:
        """Whether the file is in a folder that some sandbox has ever been able to write."""
        folders = {folder for place in places_of(file) for folder in place.parents}
        return any(os.path.exists(self._mark(folder)) for folder in folders)

    def note_exposed(self, folder: Path) -> None:
        try:
            if not self._mark(folder).exists():
                self._write(self._mark(folder), "")
        except OSError as error:
            # A gateway in a container often has no home directory. Whether it trusts a config then
            # depends only on where the file is.
            log.warning("trust.not_recorded", folder=str(self.folder), reason=error.strerror)

    def _record(self, file: Path, kind: str = "config") -> Path:
        return self.folder / f"{kind}-{_digest(bytes(real_path(file.parent) / file.name))}"

    def _mark(self, folder: Path) -> Path:
        return self.folder / f"folder-{_digest(bytes(folder))}"

    def _write(self, path: Path, text: str) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as draft:
            draft.write(text.encode())
        os.replace(draft.name, path)
