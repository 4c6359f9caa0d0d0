"""The content store: the bytes of change sets, each kept once under its SHA-256. It blocks."""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from gateway.core.sessions import Workspace


class Contents:
    """Methods raise OSError, such as when the disk is full or the content is no longer kept."""

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)

    def add(self, pieces: Iterable[bytes]) -> tuple[str, int]:
        """Returns the digest and the size. It is not yet safe from a power cut."""
        digest, size = hashlib.sha256(), 0
        draft = f"{self._folder}/draft-{secrets.token_hex(8)}"
        try:
            with open(draft, "xb") as file:
                for piece in pieces:
                    digest.update(piece)
                    size += file.write(piece)
            os.replace(draft, self.path(digest.hexdigest()))
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(draft)
            raise
        return digest.hexdigest(), size

    def add_bytes(self, content: bytes) -> str:
        return self.add([content])[0]

    def path(self, digest: str) -> str:
        return f"{self._folder}/{digest}"

    def open(self, digest: str) -> BinaryIO:
        return open(self.path(digest), "rb")

    def read(self, digest: str) -> bytes:
        with self.open(digest) as file:
            return file.read()


@dataclass(frozen=True, slots=True)
class ChangeStorage:
    """Where change sets are kept and applied. Replicas share all of it."""

    contents: Contents
    # For the locks and journals of applying.
    journals: Path
    # The folder that is a workspace's base.
    base_of: Callable[[Workspace], Path]
