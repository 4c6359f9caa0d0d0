"""Whether a disk takes two spellings for one name, found by asking it. It blocks.

APFS, HFS+, SMB shares and ext4's casefold folders do, each with its own tables. `folded` covers
them all.
"""

import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from os.path import lexists
from pathlib import Path

from gateway.core.changes import STAGING_PREFIX
from gateway.core.path_pattern import folded
from gateway.host.system import has_casefold_flag

# A name may have 255 bytes, and a probe's has a prefix.
_LONGEST_PROBED = 220


def ignores_case(folder: str | os.PathLike[str]) -> bool:
    """For a path that is missing or no folder, the answer is the nearest folder's above it."""
    for each in map(str, (path := Path(folder).absolute(), *path.parents)):
        with suppress(OSError), os.scandir(each) as entries:
            found = shows_ignoring_case(each, (entry.name for entry in entries))
            return _probe(each, "a", "A") if found is None else found
    return False


def shows_ignoring_case(folder: str, names: Iterable[str]) -> bool | None:
    """It only reads. None if none of the `names` in the folder can show it."""
    for name in names:
        if name.isascii() and (other := name.swapcase()) != name:
            if lexists(f"{folder}/{other}"):
                return other not in os.listdir(folder)
            if lexists(f"{folder}/{name}"):
                return False
    return has_casefold_flag(folder) or None


def are_one_name(folder: str, one: str, other: str) -> bool:
    """Whether the folder could not hold both. If it cannot be asked, doubt means yes."""
    if folded(one) != folded(other):
        return False
    with suppress(OSError):
        if max(len(os.fsencode(one)), len(os.fsencode(other))) <= _LONGEST_PROBED:
            return _probe(folder, one, other)
    return ignores_case(folder) or not (one.isascii() and other.isascii())


def real_path(path: Path) -> Path:
    """As `resolve`, with each name spelt as the disk has it, so that paths can be compared."""
    return as_stored(path.resolve())


def as_stored(path: Path) -> Path:
    """The same path, with each name that exists spelt as the disk has it."""
    stored = Path()
    for name in path.parts:
        # Most disks show at once that they keep to the spelling, which saves listing the folder.
        other = name.swapcase() if name.isascii() and name.swapcase() != name else None
        if (
            name != path.anchor
            and lexists(stored / name)
            and (other is None or lexists(stored / other))
        ):
            with suppress(OSError):
                if name not in (names := os.listdir(stored)):
                    name = next((each for each in names if folded(each) == folded(name)), name)
        stored /= name
    return stored


def _probe(folder: str, made: str, sought: str) -> bool:
    prefix = f"{folder}/{STAGING_PREFIX}{secrets.token_hex(4)}-"
    os.close(os.open(prefix + made, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    try:
        return lexists(prefix + sought)
    finally:
        os.unlink(prefix + made)
