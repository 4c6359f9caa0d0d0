"""Whether a disk takes two spellings for one name, found by asking it. It blocks.

APFS, HFS+, SMB shares and ext4's casefold folders do, each with its own tables. `folded` covers
them all.
"""

import os
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gateway.core.changes import STAGING_PREFIX
from gateway.core.path_pattern import folded
from gateway.host.system import has_casefold_flag

# A name may have 255 bytes, and a probe's has a prefix.
_LONGEST_PROBED = 220


def ignores_case(folder: str | os.PathLike[str]) -> bool:
    """For a path that is missing or no folder, the answer is the nearest folder's above it."""
    for each in (path := Path(folder).absolute(), *path.parents):
        with suppress(OSError), _opened(each) as fd:
            if (found := shows_ignoring_case(fd, os.listdir(fd))) is not None:
                return found
            with suppress(OSError):
                return _probe(fd, "a", "A")
    return False


def shows_ignoring_case(folder: int, names: Collection[str]) -> bool | None:
    """It only reads. None if none of the folder's `names` can show it."""
    for name in names:
        if name.isascii() and (other := name.swapcase()) != name:
            if _exists(folder, other):
                return other not in names and other not in os.listdir(folder)
            if _exists(folder, name):
                return False
    return has_casefold_flag(folder) or None


def are_one_name(folder: int, one: str, other: str) -> bool:
    """Whether the folder could not hold both. If it cannot be asked, the answer is yes."""
    if folded(one) != folded(other):
        return False
    with suppress(OSError):
        if max(len(os.fsencode(one)), len(os.fsencode(other))) <= _LONGEST_PROBED:
            return _probe(folder, one, other)
    return True


def real_path(path: Path) -> Path:
    """As `resolve`, with each name spelt as the disk has it, so that paths can be compared."""
    return as_stored(path.resolve())


def as_stored(path: Path) -> Path:
    """The same absolute path, with each name that exists spelt as the disk has it."""
    stored = Path(path.anchor)
    for name in path.parts[1:]:
        # Most disks show at once that they keep to the spelling, which saves listing the folder.
        if os.path.lexists(stored / name) and (
            not name.isascii() or os.path.lexists(stored / name.swapcase())
        ):
            with suppress(OSError):
                if name not in (names := os.listdir(stored)):
                    name = next((each for each in names if folded(each) == folded(name)), name)
        stored /= name
    return stored


def _probe(folder: int, made: str, sought: str) -> bool:
    prefix = f"{STAGING_PREFIX}{secrets.token_hex(4)}-"
    os.close(os.open(prefix + made, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))
    try:
        return _exists(folder, prefix + sought)
    finally:
        os.unlink(prefix + made, dir_fd=folder)


def _exists(folder: int, name: str) -> bool:
    try:
        os.stat(name, dir_fd=folder, follow_symlinks=False)
    except OSError:
        return False
    return True


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield fd
    finally:
        os.close(fd)
