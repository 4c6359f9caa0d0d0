"""What a workspace's claim holds, and the work on it that its keeper does. It blocks."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import gateway
from gateway.sandboxes.disk.walking import remove_tree
from gateway.sandboxes.mounts.storage import Storage
from gateway.sandboxes.stages.folders import remove_stage

CLAIM_ROOT = Path("/claim")
BASE = CLAIM_ROOT / "workspace"
STORAGE = Storage(CLAIM_ROOT / ".callgate", only_workspace=BASE)
# Release 0.1 kept each session's home here.
RELEASED_HOMES = CLAIM_ROOT / "homes"


@cache
def build() -> str:
    """A digest of this package's code. A keeper runs work by name, so both ends need the same."""
    top, digest = Path(gateway.__file__).parent, hashlib.sha256()
    for name in sorted(path.relative_to(top).as_posix() for path in top.rglob("*.py")):
        if not name.startswith("_bundled/"):
            digest.update(name.encode() + hashlib.sha256((top / name).read_bytes()).digest())
    return digest.hexdigest()[:16]


def make_folders() -> None:
    STORAGE.make()
    BASE.mkdir(exist_ok=True)
    # A sandbox of release 0.1 could take these rights away, or have run as another user.
    if (mode := BASE.stat().st_mode) & 0o700 != 0o700:
        with suppress(PermissionError):
            BASE.chmod(mode | 0o700)


def delete_notes(session_id: str) -> None:
    remove_stage(STORAGE.copies.of(session_id).path)


def delete_session(session_id: str) -> bool:
    """Returns whether the claim is left with nothing that anyone could want."""
    staged = STORAGE.stages(session_id).exists()
    delete_notes(session_id)
    STORAGE.end_stages(session_id)
    for folder in STORAGE.ended_stages.iterdir():
        remove_stage(folder)
    # If a profile gave the session another user, no later try would remove what is left.
    remove_tree(str(RELEASED_HOMES / session_id))
    return not (staged or any(BASE.iterdir()) or any((STORAGE.root / "contents").iterdir()))
