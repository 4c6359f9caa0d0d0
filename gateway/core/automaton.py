"""Matches the regexes that rules compile to, in one pass over the text.

Python's `re` backtracks, so `*_*_*_*.bak` could take seconds on one name. This is a position
(Glushkov) automaton, made deterministic as texts need it. It is not RE2, because the runner shares
this file and has only Python 3.9's standard library.

It reads literals, escapes, `.`, classes, groups, `|`, `*`, `+`, `?` and the flags `i` and `s`. A
regex must match the whole text, so `^` and `$` may stand only at its ends.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import getitem

_TOKEN = re.compile(r"(?s)\(\?[is]*[:)]|\[\^?(?:\\.|[^\]\\])+\]|\\.|.")
_KEPT_BYTES = 32 << 20
# Roughly what a state or an automaton's table takes, and what one entry adds to a table.
_TABLE_BYTES, _ENTRY_BYTES = 350, 120

# Sets of positions are bits of an integer. A piece of a regex is: whether it matches the empty
# text, the positions that it may start with, and those that it may end with.
_Piece = tuple[bool, int, int]
_EMPTY: _Piece = (True, 0, 0)
# The position before the first character.
_START = 1


def fits(regex: str, text: str) -> bool:
    """Like `re.fullmatch`. Raises ValueError for syntax that it does not read."""
    end: _State = reduce(getitem, text, _automata[regex].state(_START))
    return end.accepts


def fitting_starts(regex: str, parts: Iterable[str]) -> set[int]:
    """The position of each part that ends a match, as the parts are joined one by one."""
    state, found = _automata[regex].state(_START), set()
    for position, part in enumerate(parts):
        if (state := reduce(getitem, part, state)).accepts:
            found.add(position)
    return found


class _State(dict[str, "_State"]):
    """Maps a character to the next state, so that a known text is matched without Python code."""

    __slots__ = ("accepts", "automaton", "following")
    accepts: bool
    automaton: _Automaton
    following: int

    def __missing__(self, character: str) -> _State:
        automaton = self.automaton
        state = self[character] = automaton.state(self.following & automaton.reading(character))
        _automata.count(_ENTRY_BYTES)
        return state


class _Automaton:
    def __init__(self, regex: str) -> None:
        self.states: dict[int, _State] = {}
        self._size = 1
        # Most positions are followed by the next one. The others' followers are listed.
        self._in_a_row = self._jumping = 0
        self._jumps: dict[int, int] = {}
        self._literals: dict[str, int] = {}
        # By a regex for one character.
        self._classes: dict[str, int] = {}
        self._read: dict[str, int] = {}
        tokens = iter([*_TOKEN.findall(regex), ")"])
        _, _, self._last = self._joined((False, _START, _START), self._group(tokens, ""))
        if next(tokens, None):
            raise ValueError("a parenthesis closes too early")
        self._set_bytes = _ENTRY_BYTES + self._size // 7
        sets = len(self._jumps) + len(self._literals) + len(self._classes)
        self.bytes = 6 * _TABLE_BYTES + 4 * len(regex) + sets * self._set_bytes

    def state(self, positions: int) -> _State:
        if (state := self.states.get(positions)) is None:
            state = _State()
            state.automaton, state.accepts = self, bool(positions & self._last)
            state.following = (positions & self._in_a_row) << 1
            for position in _each(positions & self._jumping):
                state.following |= self._jumps[position]
            self.states[positions] = state
            _automata.count(_TABLE_BYTES + 2 * self._set_bytes)
        return state

    def reading(self, character: str) -> int:
        """The positions that match the character."""
        if (positions := self._read.get(character)) is None:
            positions = self._literals.get(character, 0)
            for regex, more in self._classes.items():
                if re.match(regex, character):
                    positions |= more
            self._read[character] = positions
            _automata.count(self._set_bytes)
        return positions

    def _group(self, tokens: Iterator[str], flags: str) -> _Piece:
        """Reads up to its closing parenthesis."""
        optional, first, last = False, 0, 0
        before, latest = _EMPTY, _EMPTY
        for token in tokens:
            if token in "*+?":
                if latest is _EMPTY:
                    raise ValueError(f"{token} follows nothing that it could repeat")
                if token != "?":
                    self._link(latest[2], latest[1])
                latest = (latest[0] or token != "+", latest[1], latest[2])
                continue
            before, latest = self._joined(before, latest), _EMPTY
            if token in "|)":
                optional, first, last = optional or before[0], first | before[1], last | before[2]
                before = _EMPTY
                if token == ")":
                    return optional, first, last
            elif token[0] == "(" and token[-1] == ")":
                flags += token[2:-1]
            elif token[0] == "(":
                latest = self._group(tokens, flags + token[2:-1])
            elif token not in "^$":
                latest = self._position(token, flags)
        raise ValueError("a parenthesis is not closed")

    def _position(self, token: str, flags: str) -> _Piece:
        if token in ("{", "[", "\\") or (token[0] == "\\" and token[1] in "0123456789AZbB"):
            raise ValueError(f"{token} is not supported")
        bit, self._size = 1 << self._size, self._size + 1
        is_class = token == "." or token[0] == "[" or (token[0] == "\\" and token[1].isalpha())
        if is_class or "i" in flags:
            regex = f"(?{flags}:{token})"
            self._classes[regex] = self._classes.get(regex, 0) | bit
        else:
            self._literals[token[-1]] = self._literals.get(token[-1], 0) | bit
        return False, bit, bit

    def _joined(self, left: _Piece, right: _Piece) -> _Piece:
        self._link(left[2], right[1])
        first = left[1] | right[1] if left[0] else left[1]
        return left[0] and right[0], first, left[2] | right[2] if right[0] else right[2]

    def _link(self, ends: int, starts: int) -> None:
        for position in _each(ends) if starts else ():
            if starts == 2 << position:
                self._in_a_row |= 1 << position
            else:
                self._jumping |= 1 << position
                self._jumps[position] = self._jumps.get(position, 0) | starts


class _Automata(dict[str, _Automaton]):
    """They grow as they are used, so they count their own bytes. When full, all start afresh."""

    bytes = 0

    def __missing__(self, regex: str) -> _Automaton:
        automaton = _Automaton(regex)
        self.count(automaton.bytes)
        self[regex] = automaton
        return automaton

    def count(self, added: int) -> None:
        self.bytes += added
        if self.bytes > _KEPT_BYTES:
            full, self.bytes = self.copy(), added
            self.clear()
            # States refer to each other, so they would otherwise wait for a full collection.
            for automaton in full.values():
                states, automaton.states = automaton.states.copy(), {}
                for state in states.values():
                    state.clear()


_automata = _Automata()


def _each(positions: int) -> Iterator[int]:
    while positions:
        highest = positions.bit_length() - 1
        yield highest
        positions ^= 1 << highest
