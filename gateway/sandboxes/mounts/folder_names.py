"""The names of the files and folders in a gateway's storage."""

import hashlib
import json
import re
from pathlib import Path


def folder_name(*parts: str) -> str:
    """A readable name, with a hash that keeps it unique whatever characters were dropped."""
    digest = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', '-'.join(parts))[-48:].strip('-')}.{digest}"


def link_memory(root: Path, folder: Path) -> Path:
    """The file that remembers the targets of the folder's masked symlinks."""
    return root / "links" / folder_name(str(folder))


def fixture_memory(link_memory: Path) -> Path:
    return link_memory.with_name(f"{link_memory.name}.fixtures")
