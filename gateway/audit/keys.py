"""The keys that sign the record. They never enter the database."""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from gateway.audit.config import AuditConfig
from gateway.core.errors import ConfigError

KEY_FILE = "audit.key"


class Key:
    def __init__(self, secret: str) -> None:
        self._keyed = hmac.new(secret.encode(), digestmod="sha256")

    def sign(self, text: str) -> str:
        mac = self._keyed.copy()
        mac.update(text.encode(errors="replace"))
        return mac.hexdigest()


class Keyring:
    """The first key signs what is new; any of them vouches for what is old."""

    def __init__(self, *key_texts: str) -> None:
        self.texts = key_texts
        self._keys = [Key(text) for text in key_texts]
        self.sign = self._keys[0].sign

    def signed(self, text: str, signature: str) -> bool:
        claimed = signature.encode(errors="replace")
        return any(hmac.compare_digest(key.sign(text).encode(), claimed) for key in self._keys)


def load_keyring(config: AuditConfig, state_dir: Path, *, create: bool = False) -> Keyring:
    previous = [key.get_secret_value() for key in config.previous_keys]
    if config.key is not None:
        return Keyring(config.key.get_secret_value(), *previous)
    path = state_dir / KEY_FILE
    try:
        if create and not path.exists():
            _generate(path)
        stored = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"audit.key is unset and {path} cannot be used: {error}") from error
    if not stored:
        raise ConfigError(f"audit.key is unset and {path} is empty.")
    return Keyring(stored, *previous)


def _generate(path: Path) -> None:
    """The key is whole and on disk before it signs anything, and never replaces another."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        print(secrets.token_hex(32), file=draft, flush=True)
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
