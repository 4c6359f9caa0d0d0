"""Globs as people type them, to pick out paths. They decide no permission. No I/O."""

import posixpath
import re
from collections.abc import Callable
from fnmatch import translate

from gateway.core.bounded import MB, memoized
from gateway.core.changes import shown
from gateway.core.errors import InvalidInput
from gateway.core.sessions import WORKSPACE_ROOT

MAX_CHARACTERS = 1024


def name_matches(name: str, glob: str) -> bool:
    """Like `fnmatchcase`, whose own cache keeps 32,768 globs of any size. Raises InvalidInput."""
    return bool(_compiled(glob)(name))


@memoized(4 * MB, lambda match, glob: 1000 + 40 * len(glob))
def _compiled(glob: str) -> Callable[[str], object]:
    _require_short(glob)
    return re.compile(translate(glob)).match


def _require_short(glob: str) -> None:
    if len(glob) > MAX_CHARACTERS:
        raise InvalidInput("path", f"a glob may have at most {MAX_CHARACTERS:,} characters")


class PathGlob:
    """As in gitignore: a bare name matches at any depth, and a folder matches all that is in it."""

    def __init__(self, text: str) -> None:
        _require_short(text)
        whole = posixpath.normpath(posixpath.join(WORKSPACE_ROOT, text))
        if whole == WORKSPACE_ROOT:
            self._parts = []
        elif "/" not in text.rstrip("/") or text.startswith("**/"):
            self._parts = ["**", *shown(whole).split("/")]
        else:
            self._parts = shown(whole).removesuffix("/").split("/")

    @property
    def literal(self) -> str:
        """Plain ASCII that every matching path holds."""
        pieces = (re.sub(r"\[.*\]", "*", part) for part in self._parts)
        return max(re.split(r"[^\w.-]", "/".join(pieces), flags=re.ASCII), key=len)

    def matches(self, path: str) -> bool:
        """`path` is relative to the workspace, or absolute if it is outside it."""
        names = path.split("/")
        reached = {0}
        for part in self._parts:
            if part == "**":
                reached = set(range(min(reached), len(names) + 1))
            else:
                # A name may have brackets of its own, as `[id].tsx` does.
                reached = {
                    at + 1
                    for at in reached
                    if at < len(names) and (names[at] == part or name_matches(names[at], part))
                }
            if not reached:
                return False
        return True
