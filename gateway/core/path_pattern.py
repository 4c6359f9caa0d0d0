"""The one path matcher outside Rego. The runner shares this file, so it suits Python 3.9."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple
from unicodedata import normalize

from .automaton import fits, fitting_starts

# Up to this many patterns, looking for each one's text is quicker than an index.
FEW_PATTERNS = 64
_KEY_LENGTH = 5
# More patterns than this under one key are tried in groups, with one regex of about this length.
_CROWD, _GROUP_CHARACTERS = 8, 2000
_IGNORABLE = re.compile(
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


class PathPattern(NamedTuple):
    """A path rule, compiled once for Rego, the mounts and the runner.

    Every regex is anchored, reads the same in RE2 and in `fits`, and is tried on absolute sandbox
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
    # Texts that every match contains, the longest first.
    pieces: tuple[str, ...] = ()
    # It is also tried on the `folded` path, for a disk that ignores case.
    folds: bool = False

    def matches(self, path: str) -> bool:
        """A rule also holds for a name that looks the same, but is stored decomposed."""
        blocked = self._blocks(path) or (not path.isascii() and self._blocks(composed(path)))
        if self.folds and not blocked and (other := folded(path)) != path:
            blocked = self._blocks(other)
        return blocked and not any(fits(each, path) for each in self.spared)

    def spelt(self, path: str) -> str:
        """The form in which to compare a path with its `root`."""
        return folded(path) if self.folds else composed(path)

    def _blocks(self, path: str) -> bool:
        """As in gitignore, a `!` rule reopens nothing inside a folder that stays blocked."""
        if not fits(self.regex, path):
            return False
        if not any(fits(each, path) for each in self.exceptions):
            return True
        parts = [f"/{name}" for name in path.split("/")[1:]]
        blocked = fitting_starts(self.regex, parts)
        return bool(blocked.difference(*(fitting_starts(each, parts) for each in self.exceptions)))


class PatternIndex:
    """Finds the few patterns that could match a path, in a time that many more do not add to."""

    def __init__(self, patterns: Sequence[PathPattern]) -> None:
        self.patterns = patterns
        self.folds = any(each.folds for each in patterns)
        self._by_key: dict[str, list[int]] = {}
        pieces = [each.pieces for each in patterns]
        many = len(patterns) > FEW_PATTERNS
        keys = rarest_keys(pieces) if many else [each[0] if each else "" for each in pieces]
        for position, key in enumerate(keys):
            self._by_key.setdefault(key, []).append(position)
        self._lengths = set(map(len, self._by_key)) if many else None
        self._groups = {
            key: list(self._grouped(positions))
            for key, positions in self._by_key.items()
            if len(positions) > _CROWD
        }

    def candidates(self, path: str) -> list[int]:
        """The positions of those that the path has all the pieces of, in order. Tries no regex."""
        text = "\0".join(self._forms(path))
        found = sorted(at for key in self._keys_in(text) for at in self._by_key[key])
        return [at for at in found if all(map(text.__contains__, self.patterns[at].pieces))]

    def sifted(self, path: str, pause: Callable[[], None] = lambda: None) -> Iterator[int]:
        """The candidates in any order, less whole groups of alike ones that cannot match."""
        return (at for at, _ in self.pairs([path], pause))

    def pairs(self, paths: Iterable[str], pause: Callable[[], None]) -> Iterator[tuple[int, str]]:
        """`sifted` for each path. It goes group by group, as all their automata may not be kept."""
        waiting: dict[str, list[tuple[str, Collection[str], str]]] = {}
        for path in paths:
            pause()
            forms = self._forms(path)
            spelt = path, forms, "\0".join(forms)
            for key in self._keys_in(spelt[2]):
                waiting.setdefault(key, []).append(spelt)
        for key, near in waiting.items():
            for regex, positions in self._groups.get(key) or [("", self._by_key[key])]:
                for path, forms, text in near:
                    pause()
                    if regex and not any(fits(regex, form) for form in forms):
                        continue
                    for at in positions:
                        if all(map(text.__contains__, self.patterns[at].pieces)):
                            pause()
                            yield at, path

    def screened(self, paths: Sequence[str]) -> Sequence[str]:
        """Quickly leaves out paths that have no candidates."""
        if self._lengths is not None or "" in self._by_key:
            return paths
        whole, texts = "\0".join(paths) if self._by_key else "", paths
        if self._by_key and (self.folds or not whole.isascii()):
            texts = ["\0".join(self._forms(path)) for path in paths]
            whole = "\0".join(texts)
        keys = (key for key in self._by_key if key in whole)
        return list({path: 0 for key in keys for path, text in zip(paths, texts) if key in text})

    def matches(self, path: str, pause: Callable[[], None] = lambda: None) -> bool:
        return any(self.patterns[at].matches(path) for at in self.sifted(path, pause))

    def _keys_in(self, text: str) -> Collection[str]:
        if self._lengths is None:
            return [key for key in self._by_key if key in text]
        return self._by_key.keys() & [
            text[at : at + length] for length in self._lengths for at in range(len(text))
        ]

    def _forms(self, path: str) -> Collection[str]:
        """Each form that `PathPattern.matches` tries."""
        return {path, composed(path), folded(path)} if self.folds else {path, composed(path)}

    def _grouped(self, positions: Sequence[int]) -> Iterator[tuple[str, list[int]]]:
        """A regex for any in a group, and the group. One pass then rules out dozens of patterns."""
        groups: list[dict[str, list[int]]] = [{}]
        room = _GROUP_CHARACTERS
        for at in positions:
            if (regex := self.patterns[at].regex) not in groups[-1]:
                if len(regex) > room and groups[-1]:
                    groups.append({})
                    room = _GROUP_CHARACTERS
                room -= len(regex)
            groups[-1].setdefault(regex, []).append(at)
        for group in groups:
            either = "|".join(f"(?:{regex})" for regex in group)
            yield either, [at for same in group.values() for at in same]


def rarest_keys(pieces: Iterable[Collection[str]]) -> list[str]:
    """For each pattern's pieces, a few characters in a row that the fewest others have too."""
    pieces = list(pieces)
    counts = Counter(key for each in pieces for key in _keys(each))
    return [
        min(_keys(each), key=lambda key: (counts[key], -len(key), key), default="")
        for each in pieces
    ]


def _keys(pieces: Collection[str]) -> set[str]:
    return {
        piece[at : at + _KEY_LENGTH]
        for piece in pieces
        for at in range(max(1, len(piece) - _KEY_LENGTH + 1))
    }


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
    return text if text.isascii() else _IGNORABLE.sub("", text)


def glob_forms(glob: str) -> list[str]:
    """The glob for each way to store its names. Decomposing the class `[ä]` would widen it."""
    decomposed = glob if "[" in glob else normalize("NFD", glob)
    return list(dict.fromkeys((glob, composed(glob), decomposed)))
