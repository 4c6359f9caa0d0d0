"""Secrets that the gateway generates and keeps in files that only its user can read."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gateway.core.errors import ConfigError
from gateway.host.system import flush, flush_path


def read_secret(path: Path, generate: Callable[[], str] | None = None) -> str:
    """With `generate`, makes the secret first if it is missing."""
    try:
        if generate is not None and not path.exists():
            _store(path, generate())
        secret = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"{path} cannot be used: {error}") from error
    if not secret:
        raise ConfigError(f"{path} is empty.")
    return secret


def _store(path: Path, secret: str) -> None:
    """Writes atomically and durably. If another process wrote the file first, that one stays."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        print(secret, file=draft, flush=True)
        flush(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
    flush_path(path.parent)
