"""Arguments as absolute paths."""

import glob
import posixpath
from collections.abc import Iterable

from gateway.policy.shell.arguments import Argument
from gateway.policy.shell.script import Target

# None stands for a directory that cannot be told.
Directories = frozenset[str | None]

MAX_PATH = 4_096
_STREAMS = frozenset(
    {"/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2"}
)


def change_directory(directories: Directories, place: Argument) -> Directories:
    """As `cd` does, which drops `a/..` without looking at what `a` is."""
    if not place.known or len(place.text) > MAX_PATH:
        return frozenset({None})
    if place.text.startswith("/"):
        return frozenset({posixpath.normpath(_tidy(place.text))})
    return frozenset(
        posixpath.normpath(f"{base.rstrip('/')}/{place.text}")
        if base and len(base) < MAX_PATH
        else None
        for base in directories
    )


def locate(
    arguments: Iterable[Argument], directories: Directories
) -> tuple[tuple[Target, ...], bool]:
    """The targets that can be told, and whether any cannot."""
    targets: dict[Target, None] = {}
    unknown = False
    for argument in arguments:
        if argument.text in _STREAMS or argument.source.startswith(("<(", ">(")):
            continue
        path = argument.text if argument.known else argument.pattern
        if path is None or len(path) > MAX_PATH:
            unknown = True
            continue
        for base in ("/",) if path.startswith("/") else sorted(directories or {None}, key=str):
            if base is None:
                unknown = True
            else:
                start = base if argument.known else glob.escape(base)
                targets[Target(_tidy(f"{start}/{path}"), not argument.known)] = None
    return tuple(targets), unknown


def _tidy(path: str) -> str:
    return "/" + "/".join(name for name in path.split("/") if name not in ("", "."))
