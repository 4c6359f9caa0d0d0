"""The HMAC keys that sign the audit log. They are never stored in the database."""

import hmac
import secrets
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from gateway.audit.config import AuditConfig
from gateway.core.errors import ConfigError
from gateway.store.secret_file import read_secret

KEY_FILE = "audit.key"


class SigningKey:
    def __init__(self, secret: str) -> None:
        self._keyed = hmac.new(secret.encode(), digestmod="sha256")

    def sign(self, text: str) -> str:
        return self.sign_pieces((text,))

    def sign_pieces(self, pieces: Iterable[str]) -> str:
        mac = self._keyed.copy()
        for piece in pieces:
            mac.update(piece.encode(errors="replace"))
        return mac.hexdigest()


class Keyring:
    """The first key signs. Any of the keys verifies, so that keys can be rotated."""

    def __init__(self, *key_texts: str) -> None:
        self.texts = key_texts
        self._keys = [SigningKey(text) for text in key_texts]
        self.sign = self._keys[0].sign
        self.sign_pieces = self._keys[0].sign_pieces

    def signed(self, text: str, signature: str) -> bool:
        claimed = signature.encode(errors="replace")
        return any(hmac.compare_digest(key.sign(text).encode(), claimed) for key in self._keys)


def load_keyring(config: AuditConfig, state_dir: Path, *, create: bool = False) -> Keyring:
    previous = [key.get_secret_value() for key in config.previous_keys]
    if config.key is not None:
        return Keyring(config.key.get_secret_value(), *previous)
    generate = partial(secrets.token_hex, 32) if create else None
    try:
        return Keyring(read_secret(state_dir / KEY_FILE, generate), *previous)
    except ConfigError as error:
        raise ConfigError(f"audit.key is unset and {error.detail}") from error
