"""Parses a command, or the words of a rule, into flags and operands as its program would."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from gateway.policy.shell.arguments import Argument
from gateway.policy.shell.programs import (
    SYNTAXES,
    UNLISTED,
    Option,
    Syntax,
    name_and_version,
)

# A flag is prefixed with this once for each enclosing program or subcommand whose own flags have
# ended. That keeps the `-c` of `git switch -c` distinct from that of `git -c`.
LEVEL = ">"

_BUNDLED = re.compile(r"[0-9]+|[A-Za-z]")
_BUNDLE = re.compile(r"-[A-Za-z0-9]+\*?")
_NO_VALUE = re.compile(r"[a-z]*[A-Za-z]?\*?")
_MAX_PATH_WORDS = 3
_MAX_LEVELS = 8


class Flag(NamedTuple):
    level: str
    # Its synonyms.
    names: tuple[str, ...]
    value: Argument | None = None
    # For a flag that the tables do not list, the abbreviations that the program may accept.
    abbreviations: tuple[str, ...] = ()
    # The flag is not listed, and `value` is a guess that it takes one.
    guessed: bool = False


@dataclass(slots=True)
class Usage:
    program: str
    version: str
    flags: list[Flag] = field(default_factory=list)
    # Subcommands included, each by its main name.
    operands: list[Argument] = field(default_factory=list)
    # The arguments known only at run time that stand where a flag is read, each with its level.
    unsure: list[tuple[str, Argument]] = field(default_factory=list)
    # The position among the operands from which their order does not matter.
    files_from: int | None = None
    # The arguments from the subcommand on, and how many flags came before it.
    from_subcommand: Sequence[Argument] = ()
    global_flags: int = 0


def read_usages(program: str, arguments: Sequence[Argument]) -> list[Usage]:
    """Parses with unlisted flags as switches and, if that could differ, as taking values."""
    plain = _UsageParser(program, arguments, guessing=False)
    usages = [plain.parse()]
    if plain.could_guess:
        usages.append(_UsageParser(program, arguments, guessing=True).parse())
    return usages


class _UsageParser:
    def __init__(self, program: str, arguments: Sequence[Argument], *, guessing: bool) -> None:
        self.could_guess = False
        self._guessing = guessing
        self._usage = Usage(*name_and_version(program))
        self._rest = deque(arguments)
        self._level = ""
        self._reads_flags = True
        self._start(self._usage.program)

    def parse(self) -> Usage:
        usage = self._usage
        while self._rest:
            word = self._rest.popleft()
            if self._reads_flags and not word.known:
                usage.unsure.append((self._level, word))
            if not (self._reads_flags and self._flag(word)):
                self._operand(word)
        if usage.unsure and len(usage.operands) - self._own_from == self._syntax.operands > 0:
            last = usage.operands[-1]
            usage.unsure = [each for each in usage.unsure if each[1] is not last or last.several]
        return usage

    def _start(self, program: str) -> None:
        # The program with its subcommands so far. Empty once it can have no more.
        self._path = [program] if program in SYNTAXES else []
        # How many operands are still to come before the name of a program that this one runs.
        self._until_program: int | None = None
        self._adopt(SYNTAXES.get(program, UNLISTED))
        if self._syntax.dashless and self._rest and self._rest[0].text.isalpha():
            # Values come from the next arguments, wherever their letters stand.
            letters = sorted(self._rest[0].text, key=lambda each: self._takes(f"-{each}"))
            self._rest[0] = Argument.literal("-" + "".join(letters))

    def _adopt(self, syntax: Syntax) -> None:
        self._syntax = syntax
        self._own_from = len(self._usage.operands)
        if syntax.files is not None:
            self._usage.files_from = self._own_from + syntax.files

    def _takes(self, flag: str) -> str:
        return self._syntax.flags.get(flag, Option(())).takes

    def _operand(self, word: Argument) -> None:
        usage, syntax = self._usage, self._syntax
        if not usage.operands and syntax.aliases is not None:
            usage.from_subcommand, usage.global_flags = [word, *self._rest], len(usage.flags)
        usage.operands.append(word)
        if implied := syntax.marks.get(word.head[:1]):
            self._add(implied, last=False)
        if syntax.runs is not None and len(self._level) < _MAX_LEVELS:
            self._level += LEVEL
            self._reads_flags = True
            self._until_program, self._path = syntax.runs, []
            self._syntax = Syntax(operands=syntax.operands)
        if self._until_program is not None:
            self._inner(word)
        elif self._path:
            self._subcommand(word)

    def _inner(self, word: Argument) -> None:
        if self._until_program:
            self._until_program -= 1
        elif "=" not in word.head:
            self._until_program = None
            name = name_and_version(word.text.rpartition("/")[2])[0]
            if name in SYNTAXES:
                self._usage.operands[-1] = Argument.literal(name)
                self._start(name)

    def _subcommand(self, word: Argument) -> None:
        if self._syntax.ends:
            self._level += LEVEL
            self._adopt(self._syntax.inherited())
        path = [*self._path, word.text]
        for count in range(1, len(path)):
            aliases = SYNTAXES.get(" ".join(path[:count]), UNLISTED).aliases or {}
            if name := aliases.get(" ".join(path[count:])):
                self._usage.operands[count - len(path) :] = map(Argument.literal, name.split())
                path[count:] = name.split()
                break
        if syntax := SYNTAXES.get(" ".join(path)):
            self._adopt(syntax)
        self._path = path if len(path) < _MAX_PATH_WORDS else []

    def _flag(self, word: Argument) -> bool:
        head = word.head
        if word.text == "--":
            self._reads_flags = False
            if self._syntax.files is None:
                self._usage.flags.append(Flag(self._level, ("--",)))
        elif not head.startswith("-") or word.text == "-":
            return self._keyword(word)
        elif head.startswith("--") or self._syntax.style == "words":
            self._long(word)
        else:
            self._bundle(word)
        return True

    def _keyword(self, word: Argument) -> bool:
        """Treats `+nightly` in `cargo +nightly`, and `yarn workspace a`, as global flags."""
        flags = self._syntax.flags
        if self._usage.operands or not (word.text in flags or word.head[:1] in flags):
            return False
        self._add(word.text)
        return True

    def _long(self, word: Argument) -> None:
        name, equals, _ = word.head.partition("=")
        value = word.after(len(name) + 1) if equals else None
        if self._syntax.style == "words" and name.startswith("--"):
            name = name[1:]
        if equals or word.known:
            self._add(name, value)

    def _bundle(self, word: Argument) -> None:
        head, listed = word.head, self._syntax.flags
        if not listed and word.known and head[1].isalpha() and not _NO_VALUE.fullmatch(head, 2):
            self.could_guess = True
            if self._guessing:
                self._usage.flags.append(Flag(self._level, (head[:2],), word.after(2), (), True))
                return
        if word.known and not (_BUNDLE.fullmatch(head) or self._holds_value(head)):
            self._long(word)
            return
        position, seen = 1, set()
        while found := _BUNDLED.match(head, position, 64):
            name, position = f"-{found[0]}", found.end()
            last = position == len(word.text)
            if self._takes(name) and not last:
                self._add(name, word.after(position))
                return
            if last or name not in seen:
                self._add(name, last=last)
                seen.add(name)

    def _holds_value(self, bundle: str) -> bool:
        return any(self._takes(f"-{each}") for each in takewhile(str.isalnum, bundle[1:64]))

    def _add(self, name: str, value: Argument | None = None, *, last: bool = True) -> None:
        """Only the `last` flag of a word can take the next word."""
        syntax, flags = self._syntax, self._usage.flags
        options = syntax.options(name)
        guessed = False
        if value is None and last and self._rest:
            guessed = not options and name not in syntax.means and self._guesses()
            if guessed or (options and all(option.takes == "=" for option in options)):
                value = self._rest.popleft()
                if value.splits:
                    self._usage.unsure.append((self._level, value))
        main = options[0].names[0] if options else name
        if meant := syntax.means.get(f"{main}={value.text}" if value else main):
            flags += [Flag(self._level, syntax.flags[each].names) for each in meant.split()]
        elif value and name in syntax.names_code.split():
            flags.append(Flag(self._level, (name,)))
            self._operand(value)
        elif options:
            # An ambiguous abbreviation is an error, so its value need not be copied for each.
            value = value if len(options) == 1 else None
            flags += [Flag(self._level, option.names, value) for option in options]
        else:
            flags.append(Flag(self._level, (name,), value, self._abbreviations(name), guessed))

    def _guesses(self) -> bool:
        before_subcommand = self._syntax.aliases is not None and not self._usage.operands
        if before_subcommand or self._rest[0].head.startswith("-"):
            return False
        self.could_guess = True
        return self._guessing

    def _abbreviations(self, name: str) -> tuple[str, ...]:
        """Omits those that end at a hyphen: `--delete` is seldom short for `--delete-after`."""
        if self._syntax.style != "getopt" or not re.fullmatch(r"--[a-z-]{4,40}", name):
            return ()
        starts = (name[:end] for end in range(5, len(name)) if name[end] != "-")
        return tuple(start for start in starts if start not in self._syntax.flags)
