"""Facts for deny and ask rules: a command's flags and operands, and what they could become.

A shape describes, mostly with regexes, the commands that could result once variables and globs are
expanded. `policies/shell/shapes.rego` uses it to find the rules that might match.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gateway.core.values import JsonObject
from gateway.policy.shell.arguments import Argument, Kind, escape
from gateway.policy.shell.restrictions import FLAG_SLOT, OPERAND_SLOTS, path_name
from gateway.policy.shell.usage import LEVEL, Usage

# Rules are rarely longer than this. Whatever exceeds these limits is assumed to match anything.
_MAX_WORDS = 12
_MAX_WORD_LENGTH = 200
_NEVER_PRINTS_FLAG = re.compile(
    r"\$\((pwd|whoami|mktemp( -d)?|date ['\"]?\+%[\w%:.-]*['\"]?|git branch --show-current"
    r"|git (rev-parse( --abbrev-ref| --short)?|symbolic-ref --short) HEAD)\)"
)
_ANYTHING = "(?s)^.*$"

# A glob counts as supplying a rule's text only if this many letters beside its wildcard match (or
# all of them, if there are fewer).
_MIN_OVERLAP = 3
# Past either limit, the arguments are assumed to match anything.
_MAX_ARGUMENT_LENGTH = 200
_MAX_REGEX = 8_000
_SIMPLE_CLASS = re.compile(r"\[[A-Za-z0-9._]+\]|\[(?:a-z|A-Z|0-9)+\]")


def usage_facts(usage: Usage, path: str) -> JsonObject:
    """`path` is the program as the command names it."""
    flags = []
    for flag in usage.flags:
        names = [flag.level + name for name in flag.names]
        flags += [] if flag.guessed else names
        flags += [f"{name}={flag.value.text}" for name in names] if flag.value else []
    return {
        "programs": [usage.program, path_name(path)] if "/" in path else [usage.program],
        "version": usage.version or "3.",
        "flags": list(dict.fromkeys(flags)),
        "bare": len(usage.flags) == usage.global_flags,
        "operands": _joined(usage.operands),
    }


def shapes(usage: Usage) -> list[JsonObject]:
    """A quoted variable is either a flag or an operand, so each case gets its own shape."""
    unsure = [(level, word) for level, word in usage.unsure if _may_be_flag(word)]
    several = [(level, word) for level, word in unsure if word.several or word.head[:1] == "-"]
    found = [_shape(usage, several, usage.operands)]
    if len(several) < len(unsure):
        single = [word for _, word in unsure if not (word.several or word.head[:1] == "-")]
        operands = [word for word in usage.operands if len(single) > 1 or word is not single[0]]
        found.append(_shape(usage, unsure, operands))
    return found


def _may_be_flag(word: Argument) -> bool:
    unknown = (text for kind, text in word.pieces if kind is not Kind.LITERAL)
    if not word.head and all(map(_NEVER_PRINTS_FLAG.fullmatch, unknown)):
        return False
    return word.may_be_any_option


def _shape(
    usage: Usage, unsure: Sequence[tuple[str, Argument]], operands: Sequence[Argument]
) -> JsonObject:
    flags = list(dict.fromkeys(_flag_regexes(usage, unsure)))
    taken = {id(word) for _, word in unsure}
    first = operands[0].text if operands else ""
    any_first = usage.files_from == 0 or not all(word.known for word in operands[:1])
    unknown = [position for position, word in enumerate(operands) if not word.known]
    slots = OPERAND_SLOTS[min(unknown[0], len(OPERAND_SLOTS) - 1) :] if unknown else ()
    return {
        "slots": [FLAG_SLOT, *slots] if flags else list(slots),
        "flags": f"(?s)^(?:{'|'.join(flags) if len(flags) <= _MAX_WORDS else '.*'})$",
        "first": None if any_first else first,
        # The operands that remain if every argument that could be a flag is one.
        "operands": _joined([word for word in operands if id(word) not in taken]),
        "regex": f"(?s)^{_operands_regex(operands, usage.files_from)}$",
        "heads": _heads(operands, unknown, usage.files_from) if unknown else [],
        "spells": spelled_by(operands),
    }


def _flag_regexes(usage: Usage, unsure: Sequence[tuple[str, Argument]]) -> Iterator[str]:
    for level, word in unsure:
        written = "".join(text for kind, text in word.pieces if kind is Kind.LITERAL)
        # Letters beside a variable may be part of a bundle, and so rule out no flag.
        bundle = re.fullmatch(r"-?\w*", written) and (word.has(Kind.UNKNOWN) or word.head)
        regex = ".*" if word.splits or bundle else _regex(word)
        yield f"{level}{LEVEL}*{regex}"
    for flag in usage.flags:
        if flag.value and not flag.value.known:
            # In a rule's `samples`, a value that has a wildcard appears as `*`.
            star = r"|\*" if flag.value.has(Kind.UNKNOWN, Kind.WORDS) else ""
            name = escape(flag.names[0][:_MAX_WORD_LENGTH])
            yield f"{flag.level}{name}=(?:{_regex(flag.value)}{star})"


def _regex(word: Argument) -> str:
    if word.has(Kind.WORDS) or len(word.text) > _MAX_WORD_LENGTH:
        return f"{escape(word.head[:_MAX_WORD_LENGTH])}.*"
    return word.regex


def _operands_regex(operands: Sequence[Argument], files_from: int | None) -> str:
    """Matches every prefix, in whole words, of what the operands could become."""
    ordered = operands[:files_from]
    rest = operands[min(len(ordered), _MAX_WORDS) :]
    # In a long list the known operands are left out, since a rule that matches them is found
    # without a shape.
    files = dict.fromkeys(
        _regex(word) for word in rest if len(rest) <= _MAX_WORDS or not word.known
    )
    choices = "|".join(files) if len(files) <= _MAX_WORDS else ".*"
    regex = f"(?: (?:{choices}))*" if files else ""
    for word in reversed(ordered[:_MAX_WORDS]):
        regex = f"(?:(?: {_regex(word)}){'+' if word.spreads else ''}{regex})?"
    return regex


def _heads(
    operands: Sequence[Argument], unknown: Sequence[int], files_from: int | None
) -> list[str]:
    """The operands' known prefix. For a list of files, also one with each unknown file first."""
    heads = [f"{_joined(operands[: unknown[0]])} {operands[unknown[0]].head}"]
    if files_from is not None and unknown[0] >= files_from:
        fixed = _joined(operands[:files_from])[:_MAX_WORD_LENGTH]
        heads += [f"{fixed} {operands[position].head}" for position in unknown]
    return list(dict.fromkeys(heads))


def _joined(words: Sequence[Argument]) -> str:
    return "".join(f" {word.text}" for word in words)


class _Atom(NamedTuple):
    """One character or wildcard of an argument."""

    regex: str
    wild: bool = False
    # It narrows down which file is meant, as a letter does and a `/` does not.
    distinctive: bool = False


def spelled_by(arguments: Iterable[Argument]) -> str:
    """A regex that matches each of a rule's `fragments` that an unknown argument could supply."""
    choices: list[str] = []
    size = 0
    for argument in {each.pieces: each for each in arguments if not each.known}.values():
        if argument.has(Kind.UNKNOWN, Kind.WORDS) or len(argument.text) > _MAX_ARGUMENT_LENGTH:
            return _ANYTHING
        for choice in _choices(argument):
            choices.append(choice)
            size += len(choice)
            if size > _MAX_REGEX:
                return _ANYTHING
    return f"(?s)^(?:{'|'.join(choices)})$"


def _choices(argument: Argument) -> Iterator[str]:
    if argument.has(Kind.PATH):
        # A file that `find` found is like a glob that can begin anywhere.
        yield " .*"
    atoms = list(_atoms(argument))
    cores = (
        core for position, atom in enumerate(atoms) if atom.wild for core in _cores(atoms, position)
    )
    for start, end in dict.fromkeys(cores):
        before = "".join(f"{atom.regex})?" for atom in atoms[:start])
        after = "".join(f"(?:{atom.regex}" for atom in atoms[end:])
        core = "".join(atom.regex for atom in atoms[start:end])
        yield "(?:" * start + before + core + after + ")?" * (len(atoms) - end)


def _cores(atoms: list[_Atom], position: int) -> Iterator[tuple[int, int]]:
    """The spans from a wildcard to the letters next to it, on either side."""
    for step in (-1, 1):
        at, matched, reach = position, 0, position
        while 0 <= at < len(atoms) and matched < _MIN_OVERLAP:
            if atoms[at].distinctive:
                matched, reach = matched + 1, at
            elif matched and not atoms[at].wild:
                break
            at += step
        if matched:
            yield min(position, reach), max(position, reach) + 1


def _atoms(argument: Argument) -> Iterator[_Atom]:
    yield _Atom(" ")
    starts_name = True
    for kind, text in argument.pieces:
        if kind is Kind.LITERAL:
            for character in text:
                distinctive = character.isalnum() or (character == "." and starts_name)
                yield _Atom(escape(character), distinctive=distinctive)
                starts_name = character == "/"
            continue
        if kind is Kind.NUMBER:
            yield _Atom("[0-9]+", wild=True, distinctive=True)
        elif _SIMPLE_CLASS.fullmatch(text):
            yield _Atom(text, wild=True, distinctive=True)
        elif kind is Kind.WILDCARD and not text.startswith("*"):
            yield _Atom("[^/ ]", wild=True)
        else:
            # A wildcard does not match the dot that begins a hidden file's name.
            yield _Atom("(?:[^/ .][^/ ]*)?" if starts_name else "[^/ ]*", wild=True)
        starts_name = False
    yield _Atom(" ")
