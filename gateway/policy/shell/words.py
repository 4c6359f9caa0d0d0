"""Bash's rules for one word: quotes, escapes and every kind of expansion."""

import re
from abc import ABC, abstractmethod
from itertools import groupby
from typing import NamedTuple

from gateway.policy.shell.limits import Reading, Unreadable
from gateway.policy.shell.syntax import Expansion, Node, Part, Text, Word


class ScanContext(NamedTuple):
    """How to scan text inside one kind of quoting.

    Scanning stops at a character that does not match `plain` and is not in `opens`.
    """

    plain: re.Pattern[str]
    quoted: bool
    opens: str


UNQUOTED = ScanContext(re.compile(r"""[^ \t\n;&|()<>\\'"$`]+"""), False, "\\'\"$`<>")
# Escapes stay as written: the text of an expanded here-document is only ever searched for code.
HERE_DOCUMENT = ScanContext(re.compile(r"(?>(?:[^\\$`]++|\\.?)+)", re.S), True, "$`")
_DOUBLE_QUOTED = ScanContext(re.compile(r'[^"\\$`]+'), True, "\\$`")
_BRACED = ScanContext(re.compile(r"""(?>(?:[^}\\'"$`<>]++|[<>](?![(\\]))+)"""), False, "\\'\"$`<>")
# In `"${v:-'…'}"`, single quotes protect a `}` but not a `$(…)`. So single-quoted text is accepted
# only if it has no special character.
_BRACED_QUOTED = ScanContext(re.compile(r"""(?>(?:[^}\\'"$`]++|'[^}\\'"$`]*')+)"""), True, '\\"$`')
_ARITHMETIC = ScanContext(re.compile(r"""[^()\\'"$`]+"""), True, '\\"$`')
_SUBSCRIPT = ScanContext(re.compile(r"""[^][}\\'"$`]+"""), True, '"$`')

_PARAMETER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]")
_BRACED_PARAMETER = re.compile(r"([#!]?)([A-Za-z_][A-Za-z0-9_]*|[0-9]+|[@*#?$!-])")
_OPERATOR = re.compile(r":?[-=?+]|[#%/^,:]|@[A-Za-z](?=\})|(?=\})")
_BACKTICKS = re.compile(r"`((?>(?:[^`\\]++|\\.)*))`", re.S)
_ANSI_C = re.compile(r"\$'((?>(?:[^'\\]++|\\.)*))'", re.S)
_ANSI_ESCAPE = re.compile(r"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|.)", re.S)
_ANSI_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_NUMERIC_PARAMETERS = frozenset({"#", "?", "$", "!", "RANDOM", "SECONDS", "BASHPID"})


class WordScanner(ABC):
    def __init__(self, text: str, reading: Reading, position: int = 0) -> None:
        self.text = text
        self.reading = reading
        self.position = position

    @abstractmethod
    def substitution(self) -> Node:
        """Reads commands up to and including the `)` that ends them."""

    @abstractmethod
    def script(self, text: str) -> Node: ...

    def at(self, prefix: str | tuple[str, ...]) -> bool:
        return self.text.startswith(prefix, self.position)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def expect(self, closer: str) -> None:
        if not self.at(closer):
            raise Unreadable(f"a closing {closer} is missing")
        self.position += len(closer)

    def word(self, context: ScanContext = UNQUOTED) -> Word:
        start = self.position
        parts = self._parts(context)
        return Word(self.text[start : self.position], _joined(parts))

    def arithmetic(self) -> Word | None:
        """Reads `((…))`. Returns None, without advancing, if they are two separate parentheses."""
        start = self.position
        self.position += 2
        parts: list[Part] = []
        depth = 0
        while True:
            parts += self._parts(_ARITHMETIC)
            if depth == 0 and self.at("))"):
                self.position += 2
                return Word(self.text[start : self.position], tuple(parts))
            if self.at("'"):
                raise Unreadable("`((` holds a single quote; write `( (` for nested subshells")
            if not (self.at("(") or (depth and self.at(")"))):
                self.position = start
                return None
            depth += 1 if self.at("(") else -1
            parts.append(Text(" ", True))
            self.position += 1

    def _parts(self, context: ScanContext) -> list[Part]:
        parts: list[Part] = []
        while True:
            self.reading.step()
            if plain := self.take(context.plain):
                parts.append(Text(plain[0], context.quoted))
            opener = self.text[self.position : self.position + 1]
            if not opener or opener not in context.opens:
                return parts
            if opener in "<>" and not self.at(("<(", ">(")):
                return parts
            parts += self._opened(opener, context)

    def _opened(self, opener: str, context: ScanContext) -> list[Part]:
        if opener == "\\":
            return self._escape(context.quoted)
        if opener == "'":
            start, end = self.position + 1, self.text.find("'", self.position + 1)
            if end < 0:
                raise Unreadable("a closing ' is missing")
            self.position = end + 1
            return [Text(self.text[start:end], True)]
        if not context.quoted and self.at(("$'", '$"')):
            if opener == "$" and (quoted := self.take(_ANSI_C)):
                return [self._ansi_c(quoted)]
            self.position += 1
            return []
        if opener == '"':
            self.position += 1
            parts = self._parts(_DOUBLE_QUOTED)
            self.expect('"')
            return parts or [Text("", True)]
        start = self.position
        with self.reading.nested():
            expansion = self._expansion(context)
        if expansion is None:
            return [Text("$", context.quoted)]
        expansion.source, expansion.quoted = self.text[start : self.position], context.quoted
        return [expansion]

    def _escape(self, quoted: bool) -> list[Part]:
        escaped = self.text[self.position + 1 : self.position + 2]
        self.position += 1 + len(escaped)
        if escaped == "\n":
            return []
        kept = not escaped or (quoted and escaped not in '$`"\\')
        return [Text("\\" + escaped if kept else escaped, True)]

    def _ansi_c(self, quoted: re.Match[str]) -> Part:
        self.reading.step(quoted[1].count("\\"))
        try:
            return Text(_ANSI_ESCAPE.sub(_ansi_character, quoted[1]), True)
        except ValueError:
            return Expansion(quoted[0], quoted=True)

    def _expansion(self, context: ScanContext) -> Expansion | None:
        if self.at("`"):
            return Expansion(script=self._backticks(context))
        if self.at(("<(", ">(")):
            self.position += 2
            return Expansion(script=self.substitution(), pipe=True)
        self.position += 1
        if self.at("((") and (expression := self.arithmetic()):
            return Expansion(numeric=True, arithmetic=[expression])
        if self.at("("):
            self.position += 1
            return Expansion(script=self.substitution())
        if self.at("{"):
            self.position += 1
            return self._braced(context.quoted)
        name = self.take(_PARAMETER)
        if self.at("\\\n") and not self.text.startswith((" ", "\t"), self.position + 2):
            raise Unreadable("a line is continued in the middle of a `$` expansion")
        if name:
            return _parameter(name[0])
        if self.at("["):
            raise Unreadable("`$[…]` is not read; write `$((…))`")
        return None

    def _backticks(self, context: ScanContext) -> Node:
        found = self.take(_BACKTICKS)
        if not found:
            raise Unreadable("a closing ` is missing")
        self.reading.step(found[1].count("\\"))
        if '\\"' in found[1] and context is not UNQUOTED:
            self.reading.mark_opaque(found[1], "has escaped quotes in backticks; write `$(…)`")
        return self.script(re.sub(r"\\([$`\\])|\\\n", r"\1", found[1]))

    def _braced(self, quoted: bool) -> Expansion:
        start = self.position - 2
        parameter = self.take(_BRACED_PARAMETER)
        if not parameter:
            raise Unreadable("`${` is not followed by a name")
        prefix, name = parameter.groups()
        if not prefix and self.at("}"):
            self.position += 1
            return _parameter(name)
        expansion = Expansion(numeric=prefix == "#", many=name == "@")
        whole_array = self._subscript(expansion)
        operator = self.take(_OPERATOR)
        if not operator:
            raise Unreadable(f"`${{{name}` is followed by an unknown operator")
        rest = self.word(_BRACED_QUOTED if quoted else _BRACED)
        self.expect("}")
        (expansion.arithmetic if operator[0] == ":" else expansion.words).append(rest)
        if operator[0].endswith("="):
            expansion.assigns = name
        lists_keys = whole_array and not operator[0]
        if (
            operator[0] == "@P"
            or (prefix == "!" and not lists_keys)
            or "$'" in rest.source * quoted
        ):
            source = self.text[start : self.position]
            self.reading.mark_opaque(
                source, "can run code held in a value; name the variable itself"
            )
        expansion.many |= "@" in rest.source
        return expansion

    def _subscript(self, expansion: Expansion) -> bool:
        if self.at(("[@]", "[*]")):
            self.position += 3
            expansion.many = True
            return True
        if self.at("["):
            self.position += 1
            expansion.arithmetic.append(self.word(_SUBSCRIPT))
            self.expect("]")
        return False


def _parameter(name: str) -> Expansion:
    return Expansion(variable=name, numeric=name in _NUMERIC_PARAMETERS, many=name == "@")


def _ansi_character(escape: re.Match[str]) -> str:
    """Raises ValueError if the result depends on the locale, or is a NUL, which ends the word."""
    code = escape[1]
    if code in _ANSI_LETTERS:
        return _ANSI_LETTERS[code]
    number = int(code[1:], 16) if code[0] in "xu" else int(code, 8)
    if not 0 < number < 128:
        raise ValueError(code)
    return chr(number)


def _joined(parts: list[Part]) -> tuple[Part, ...]:
    if len(parts) < 2:
        return tuple(parts)
    joined: list[Part] = []
    for quoted, run in groupby(parts, lambda part: part.quoted if isinstance(part, Text) else None):
        if quoted is None:
            joined += run
        else:
            joined.append(Text("".join(p.value for p in run if isinstance(p, Text)), quoted))
    return tuple(joined)
