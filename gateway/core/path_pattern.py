"""The one path matcher outside Rego. The runner shares this file, so it suits Python 3.9."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

_compiled = lru_cache(maxsize=4096)(re.compile)
_IGNORABLE = re.compile(
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


class PathPattern(NamedTuple):
    """A path rule, compiled once for Rego, the mounts and the runner.

    Every regex is anchored, reads the same in RE2 and Python, and is tried on absolute sandbox
    paths with no trailing slash.
    """

    rule: str
    regex: str
    # The paths that later `!` rules exclude from this one.
    exceptions: tuple[str, ...] = ()
    # Paths that never match, even inside a folder that does.
    spared: tuple[str, ...] = ()
    # The deepest path that holds no wildcard: nothing outside it can match.
    root: str = "/"
    # The rule's text has a wildcard (a bare name that matches at any depth does not count).
    wildcard: bool = False

    def matches(self, path: str) -> bool:
        """A rule also holds for a name that looks the same, but is stored decomposed."""
        blocked = self._blocks(path) or (not path.isascii() and self._blocks(composed(path)))
        return blocked and not any(_fits(each, path) for each in self.spared)

    def _blocks(self, path: str) -> bool:
        """As in gitignore, a `!` rule reopens nothing inside a folder that stays blocked."""
        if not _fits(self.regex, path):
            return False
        while path:
            if _fits(self.regex, path) and not any(_fits(each, path) for each in self.exceptions):
                return True
            path = path.rpartition("/")[0]
        return False


def composed(text: str) -> str:
    """Unicode's form NFC, which people and models type."""
    return text if text.isascii() else normalize("NFC", text)


def folded(text: str) -> str:
    """The same for two names that a file system which ignores case may take for one."""
    if text.isascii():
        return text.lower()
    return normalize("NFC", normalize("NFD", without_ignorables(text)).casefold())


def without_ignorables(text: str) -> str:
    """HFS+ and ext4 skip some or all of Unicode's default ignorable code points in a name."""
    return _IGNORABLE.sub("", text)


def glob_forms(glob: str) -> list[str]:
    """The glob for each way to store its names. Decomposing the class `[ä]` would widen it."""
    decomposed = glob if "[" in glob else normalize("NFD", glob)
    return list(dict.fromkeys((glob, composed(glob), decomposed)))


def _fits(regex: str, path: str) -> bool:
    # Unlike RE2's, Python's `$` also matches before a final line break.
    return _compiled(regex).fullmatch(path) is not None
