"""Indexes `Bash(...)` rules for the Rego package `callgate.shell`.

Also builds a command's side of the match: the spellings that rules are tried on, and the wider
specifier that a standing approval can use.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypedDict

from gateway.core.fair_share import checkpoint
from gateway.core.values import JsonObject
from gateway.policy.pattern_index import GAP, Pattern, build_index
from gateway.policy.shell.arguments import INNER_SPACE, Argument, is_plain, quote, wildcards
from gateway.policy.shell.options import names
from gateway.policy.shell.restrictions import (
    Restriction,
    expand_home,
    fragments,
    is_compound,
    meanings,
    restrictions,
    words_of,
)
from gateway.policy.shell.wrappers import NEED_LITERAL_RULE, SHELLS

# Rules are indexed by up to this many leading words, so a rule for `npm run a` is never tried on
# `npm run b`.
_KEY_WORDS = 3
# More rules than this with the same leading words are indexed again, by the rest of their text.
_CROWD = 16
_LEADING_ASSIGNMENTS = re.compile(r"(?:\w+=\S* )*")
_ONE_WORD = r"""(?:'[^']*'|"[^"]*"|[^ \x00'"\\])*"""
# Escapes, quotes and substitutions, in which a space does not end a word. A prefix rule may stop
# before the closing character.
_ENCLOSED = re.compile(r"""(?s)\\.|'[^']*'?|"(?:\\.|[^"\\])*"?|(?:`|\(|\$\{).*""")
_INTERPRETER = re.compile(
    r"(python|pypy|perl|ruby|php|lua|node|[gm]?awk)[0-9.]*|deno|Rscript|sqlite3|psql|mysql"
)
_DOES_ANYTHING = names("""
    sudo doas su env eval exec source . xargs find sed trap export declare typeset alias ssh rm dd
    chmod chown npx uvx bunx
""")
_NEVER_WIDENED = SHELLS | NEED_LITERAL_RULE | _DOES_ANYTHING
_HAS_SUBCOMMANDS = names("""
    git gh npm pnpm yarn bun cargo go pip pip3 uv poetry pipenv pdm conda docker podman kubectl
    helm terraform aws gcloud az apt apt-get brew dotnet mvn gradle bundle rake gem composer
    make just systemctl
""")
# After these, it is the next word that says what is done.
_GROUPS = frozenset(
    {"run", "exec", "dlx", "x", "-m", "compose", "pip", "stash", "remote", "submodule"}
)


def index_command_rules(rules: Iterable[tuple[str, str, bool]], *, restricts: bool) -> JsonObject:
    """Indexes rules given as (id, specifier, exact). `restricts` means deny or ask rules.

    An exact specifier is compared as a whole string, with no wildcards.
    """
    index: JsonObject = {"exact": {}, "by_words": {}, "anywhere": []}
    filed: dict[str, list[tuple[Pattern, JsonObject]]] = {}
    named: list[tuple[str, Restriction]] = []
    for rule_id, specifier, exact in rules:
        checkpoint()
        if exact:
            index["exact"].setdefault(specifier, []).append(rule_id)
            continue
        patterns = meanings(specifier) if restricts else ()
        unquoted = [" ".join(words_of(pattern)) for pattern in patterns]
        strict = _as_written(specifier)
        for pattern in dict.fromkeys([*strict, *unquoted, *map(expand_home, unquoted)]):
            entry = _entry(rule_id, pattern, loose=pattern not in strict)
            filed.setdefault(_leading_words(pattern), []).append(entry)
        named += [(rule_id, each) for pattern in patterns for each in restrictions(pattern)]
        index["anywhere"] += _anywhere(rule_id, map(expand_home, unquoted))
    for key, entries in filed.items():
        if len(entries) > _CROWD:
            index.setdefault("crowds", {})[key] = build_index(entries)
        else:
            index["by_words"][key] = [{"regex": each.regex, **rule} for each, rule in entries]
    return index | _by_program(named)


def lookup_keys(texts: Iterable[str]) -> list[str]:
    """Every `by_words` key that could hold a rule which matches one of `texts`."""
    keys = {""}
    for text in texts:
        words = text.replace(INNER_SPACE, " ").split(" ", _KEY_WORDS)[:_KEY_WORDS]
        keys.update(" ".join(words[: count + 1]) for count in range(len(words)))
    return sorted(keys)


def _as_written(specifier: str) -> list[str]:
    """The only patterns that may allow. Other readings are `loose`, and only deny or ask."""
    written = specifier.strip()
    if written.endswith(":*"):
        written = written[:-2].rstrip() + " *"
    if not re.search(r"[$`|&;<>(){}~?\[#\n]", written):
        with suppress(ValueError):  # A prefix may end inside a quotation.
            return [written, " ".join(_requoted(shlex.split(written)))]
    return [written]


def _requoted(words: list[str]) -> Iterator[str]:
    for word in words:
        yield word if is_plain(word.replace("*", "x")) else quote(word)


def _leading_words(pattern: str) -> str:
    head, wildcard, _ = pattern.removesuffix(" *").partition("*")
    words = head.split(" ")[:-1] if wildcard else head.split(" ")
    return " ".join(words[:_KEY_WORDS])


def _entry(rule_id: str, pattern: str, *, loose: bool) -> tuple[Pattern, JsonObject]:
    template = pattern.removesuffix(" *").replace(INNER_SPACE, " ").replace("*", GAP)
    rule = {
        "id": rule_id,
        "literal": "*" not in pattern,
        "loose": loose,
        "compound": is_compound(pattern),
    }
    return Pattern(_regex(pattern, loose), template), rule


def _anywhere(rule_id: str, patterns: Iterable[str]) -> Iterator[JsonObject]:
    """Entries for patterns with a wildcard in the program's name, which any command may match."""
    for pattern in dict.fromkeys(patterns):
        head, wildcard, _ = pattern.partition("*")
        if wildcard and " " not in head and not is_compound(pattern):
            yield {"id": rule_id, "head": head, "fragments": fragments(pattern)}


def _by_program(named: Sequence[tuple[str, Restriction]]) -> JsonObject:
    """Indexes each restriction by its rarest token, and by the slot that the token is in.

    The slot finds the rule when the token is not in the command but a variable could supply it.
    """
    counts = Counter((each.program, group) for _, each in named for group in each.tokens)
    index: JsonObject = {"restrictions": [], "by_token": {}, "by_slot": {}}
    for number, (rule_id, (program, first, tokens, entry)) in enumerate(named):
        index["restrictions"].append({"id": rule_id, **entry})
        _, rarest = min(((counts[program, group], group) for group in tokens), default=(0, ("",)))
        for token in rarest:
            index["by_token"].setdefault(program, {}).setdefault(token, []).append(number)
        if slot := tokens.get(rarest):
            by_first = index["by_slot"].setdefault(program, {}).setdefault(slot, {})
            by_first.setdefault(first, []).append(number)
    return index


def _regex(pattern: str, loose: bool) -> str:
    marked = _ENCLOSED.sub(lambda found: found[0].replace(" ", INNER_SPACE), pattern)
    stem, rest = (marked[:-2], f"(?:{marked[-2]}.*)?") if pattern.endswith(" *") else (marked, "")
    # In `SUITE=* make`, a wildcard that spanned words would allow `SUITE=a rm -r . make`.
    assignments = None if loose else _LEADING_ASSIGNMENTS.match(pattern, 0, len(stem))
    split = assignments.end() if assignments else 0
    regex = wildcards(stem[:split], _ONE_WORD) + wildcards(stem[split:]) + rest
    return "(?s)^" + regex.replace(INNER_SPACE, r"[ \x00]") + "$"


class Spelling(TypedDict):
    text: str
    # The leading assignments left out of `text`. The spelling counts only if all are harmless
    # variables.
    skips: list[str]


def written(arguments: Iterable[Argument]) -> str:
    return " ".join(argument.source for argument in arguments)


def canonical(arguments: Iterable[Argument]) -> str:
    return " ".join(argument.canonical for argument in arguments)


def unquoted(arguments: Iterable[Argument]) -> str:
    return " ".join(argument.text for argument in arguments)


def variable_name(assignment: Argument) -> str:
    return assignment.text.partition("=")[0].removesuffix("+")


def allow_spellings(
    assignments: Sequence[Argument], forms: Iterable[Sequence[Argument]]
) -> list[Spelling]:
    """Each form, as written and in canonical quoting, with and without leading assignments."""
    names = [variable_name(assignment) for assignment in assignments]
    counts = {*range(min(len(names), 4)), len(names)}
    texts = {
        " ".join(spell([a]).replace(" ", INNER_SPACE) for a in (*assignments[count:], *form)): count
        for form in forms
        for count in sorted(counts, reverse=True)
        for spell in (written, canonical)
    }
    return [{"text": text, "skips": names[:count]} for text, count in texts.items() if text]


def deny_spellings(
    assignments: Sequence[Argument], forms: Sequence[Sequence[Argument]]
) -> list[str]:
    whole = [[*assignments, *form] for form in forms] if assignments else []
    return [spell(form) for form in (*forms, *whole) for spell in (written, unquoted)]


def runs_its_input(program: str) -> bool:
    return bool(_INTERPRETER.fullmatch(program)) or program in SHELLS


def wider_specifier(
    program: str, assignments: Sequence[Argument], arguments: Sequence[Argument]
) -> str | None:
    """A prefix rule for similar commands (`git commit:*`). None if it could allow any code."""
    words = [argument.text for argument in arguments]
    length = 1
    if program in _HAS_SUBCOMMANDS or (program.startswith("python") and words[1:2] == ["-m"]):
        length = 3 if program in ("gh", "aws", "gcloud", "az") else 2
        while length <= min(len(words), 4) and words[length - 1] in _GROUPS:
            length += 1
    elif program in _NEVER_WIDENED or runs_its_input(program):
        return None
    kept = [*assignments, *arguments[:length]]
    last = words[min(length, len(words)) - 1]
    if length > len(words) or last.startswith("-") or not all(a.known for a in kept):
        return None
    if length > 1 and (last in _NEVER_WIDENED or runs_its_input(last)):
        return None
    text = canonical(kept)
    return None if "*" in text else f"{text}:*"
