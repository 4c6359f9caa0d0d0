"""Compiles a deny or ask specifier so that it matches however it or the command is spelled."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from gateway.core.sessions import SANDBOX_HOME
from gateway.core.values import JsonObject
from gateway.policy.shell.arguments import Argument, escape, wildcards
from gateway.policy.shell.programs import SYNTAXES, UNLISTED
from gateway.policy.shell.usage import Flag, Usage, read_usages

# A slot is where in a command a rule's token stands. It determines which run-time arguments could
# supply the token.
FLAG_SLOT = "flag"
OPERAND_SLOTS = ("first", "second", "third", "later")

# A specifier wrapped in quotes. It must contain a word: backticks around a lone `*` mean a command
# substitution, not every command.
_QUOTED = re.compile(r"""(?s)["'`\u201c\u2018](?=\W*+\w)(.*)["'`\u201d\u2019](:\*| \*)?""")
_PROGRAM_FOLDER = re.compile(r"^(?:~|\$HOME)?(?:/[^\s/*]+)*/s?bin/(?=[^\s/*]+(?:[ *]|$))")
_HOME = re.compile(
    r"(?<=[ =])(?:~|\$HOME|\$\{HOME\})(?=[/ *]|$)|(?<=\*)(?:~|\$HOME|\$\{HOME\})(?=/)"
)
_OPERATOR = re.compile(r"[|&;<>]")
# A run of letters and digits that no wildcard can lengthen.
_TOKEN = re.compile(r"(?<![A-Za-z0-9*])[A-Za-z0-9]++(?!\*)")


class Restriction(NamedTuple):
    """A deny or ask rule, parsed into one program's flags and operands."""

    program: str
    # The first operand. Empty if there is none or it has a wildcard.
    first: str
    # Groups of alternative tokens, each with its slot. A matching command has one from every group.
    tokens: dict[tuple[str, ...], str]
    # What Rego reads.
    entry: JsonObject


def meanings(specifier: str) -> list[str]:
    """Each pattern that the author may have meant, with its words still quoted."""
    texts = [specifier.strip()]
    while len(texts) < 4 and (quoted := _QUOTED.fullmatch(texts[-1])):
        texts.append(quoted[1].strip() + (quoted[2] or ""))
    texts = [re.sub(r"(?<!\s)\s*+:\s?\*$", " *", text) for text in texts]
    texts += [re.sub(r"(?<!\*):\*", "*", re.sub(r"(?<!\*):\*(?=\s)", " *", text)) for text in texts]
    texts += [re.sub(r"(?<![|\s])\s*+\|(?![|&])\s*", " | ", text) for text in texts]
    return list(dict.fromkeys(_PROGRAM_FOLDER.sub("", text) for text in texts))


def words_of(pattern: str) -> list[str]:
    if re.search(r"['\"\\]", pattern):
        with suppress(ValueError):  # A prefix may end inside a quotation.
            return shlex.split(pattern)
    return [word.strip("'\"") for word in pattern.split()]


def expand_home(pattern: str) -> str:
    return _HOME.sub(SANDBOX_HOME, pattern)


def is_compound(pattern: str) -> bool:
    return bool(_OPERATOR.search(pattern))


def fragments(pattern: str) -> list[str]:
    """The text between wildcards, word by word. A space marks a word's start or end."""
    pieces = (piece for word in pattern.split() for piece in f" {word} ".split("*"))
    return list(dict.fromkeys(piece for piece in pieces if piece.strip()))


def restrictions(pattern: str) -> Iterator[Restriction]:
    """Yields nothing unless the pattern names a program. `*rm -rf*` counts as naming `rm`."""
    apart = re.sub(r"^([\w.-]+)\*", r"\1 *", pattern.lstrip("* "))
    words = [expand_home(f" {word}")[1:] for word in words_of(apart)]
    if not words or is_compound(pattern) or re.search(r"^-|[*=]", words[0]):
        return
    # In `* test *` and `*test*`, the word is more likely an argument than a program.
    if re.match(r"\* |\*\S*$", pattern) and not re.search(r"\w[ *]+-", pattern):
        return
    module = re.fullmatch(r"python[0-9.]* -m [\w.]+", " ".join(words[:3]))
    for name, *rest in [words, words[2:]] if module and len(words) > 2 else [words]:
        program = path_name(name) if "/" in name else name
        arguments = [Argument.literal(word) for word in _flags_apart(program, rest)]
        for usage in read_usages(program, arguments):
            yield _restriction(usage, open_ended=pattern.endswith("*"))


def path_name(path: str) -> str:
    """Normalises a program's path: `a/b` and `./a/b` agree, and neither equals a bare name."""
    return posixpath.join(".", posixpath.normpath(path))


def _flags_apart(program: str, words: Iterable[str]) -> Iterator[str]:
    """Splits a flag from the wildcard before it.

    `*--force` is split, and so is `*-rf` for `rm`. `*-prod` for `make` is not, since its letters
    are not all flags of `make`.
    """
    listed = SYNTAXES.get(program, UNLISTED).flags
    for word in words:
        before, *after = re.split(r"(?<=\*)(?=-[\w-])", word, maxsplit=1)
        flag = after[0].rstrip("*") if after and not word.startswith("-") else ""
        if flag.startswith("--") or (flag and all(f"-{each}" in listed for each in flag[1:])):
            yield from (before, *after)
        else:
            yield word


def _restriction(usage: Usage, *, open_ended: bool) -> Restriction:
    words = [operand.text for operand in usage.operands]
    exact = not (open_ended or usage.flags or any("*" in word for word in words))
    while open_ended and words[-1:] == ["*"]:
        words.pop()
    text = "".join(f" {word}" for word in words)
    head, wildcard, _ = text.partition("*")
    # The words from the first wildcard on, and those in a list of files, can stand anywhere.
    in_place = head.count(" ") - bool(wildcard)
    in_place = in_place if usage.files_from is None else min(in_place, usage.files_from)
    tokens: dict[tuple[str, ...], str] = {
        (token,): OPERAND_SLOTS[position if position < min(in_place, 3) else -1]
        for position, word in enumerate(words)
        for token in _TOKEN.findall(word)
    }
    tokens |= {group: FLAG_SLOT for flag in usage.flags for group in _flag_tokens(flag)}
    entry = {
        "version": usage.version,
        "flags": [_flag_entry(flag, open_ended) for flag in usage.flags],
        "exact": exact,
        "operands": _operands_regex(words, None if exact else usage.files_from, open_ended),
        "head": head,
        "whole": not wildcard,
        "fragments": fragments(text),
    }
    first = words[0] if words and "*" not in words[0] else ""
    return Restriction(usage.program, first, tokens, entry)


def _operands_regex(words: list[str], files_from: int | None, open_ended: bool) -> str:
    others = "(?: .*)?"
    regex = ""
    for position, word in enumerate(words):
        if word == "*":
            regex += others
        elif files_from is not None and position >= files_from:
            regex += f"{others} {wildcards(word)}/*"
        else:
            regex += f" {wildcards(word)}"
    listing = files_from is not None and len(words) > files_from
    return f"(?s)^{regex}{others if open_ended or listing else ''}$"


def _flag_entry(flag: Flag, open_ended: bool) -> JsonObject:
    """Rego matches `regex` against a command's flags, and `samples` against its shapes."""
    # In `-*r*` the wildcard stands for letters of a bundle, and not for a long flag's name.
    names = (wildcards(n, ".*" if n.startswith("--") else r"\w*") for n in flag.names)
    regex = flag.level + f"(?:{'|'.join([*names, *map(escape, flag.abbreviations)])})"
    samples = [flag.level + name.replace("*", "") for name in flag.names]
    if flag.value and (flag.value.text != "*" or flag.guessed):
        value = flag.value.text
        regex += f"={wildcards(value)}{'(?: .*)?' if open_ended else ''}"
        samples = [f"{sample}={'*' if '*' in value else value}" for sample in samples]
    return {"regex": f"(?s)^{regex}$", "samples": samples}


def _flag_tokens(flag: Flag) -> Iterator[tuple[str, ...]]:
    found = [_TOKEN.findall(name)[-1:] for name in (*flag.names, *flag.abbreviations)]
    if all(found):
        yield tuple(dict.fromkeys(tokens[0] for tokens in found))
    if flag.value:
        yield from ((token,) for token in _TOKEN.findall(flag.value.text))
