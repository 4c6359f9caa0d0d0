"""`Bash(...)` specifiers, compiled and indexed for the Rego package `callgate.shell`."""

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gateway.core.sessions import SANDBOX_HOME
from gateway.core.values import JsonObject
from gateway.permissions.shell.quoting import INNER_SPACE, is_plain, quote, wildcards

# Rules are filed under up to this many leading words, so `npm run a` never meets `npm run b`.
_KEY_WORDS = 3
_LEADING_ASSIGNMENTS = re.compile(r"(?:\w+=\S* )*")
_ONE_WORD = r"""(?:'[^']*'|"[^"]*"|[^ \x00'"\\])*"""
# Where a space does not end a word. A prefix may end before the closing mark.
_ENCLOSED = re.compile(r"""(?s)\\.|'[^']*'?|"(?:\\.|[^"\\])*"?|(?:`|\(|\$\{).*""")


def index_command_rules(rules: Iterable[tuple[str, str, bool]]) -> JsonObject:
    """Indexes (id, specifier, exact). `exact` is for a `Command.exact_specifier` only."""
    index: JsonObject = {"exact": {}, "by_words": {}, "by_program": {}}
    for rule_id, specifier, exact in rules:
        if exact:
            index["exact"].setdefault(specifier, []).append(rule_id)
            continue
        for pattern, loose in _spellings(specifier).items():
            _file(index, rule_id, pattern, loose)
    return index


def lookup_keys(texts: Iterable[str]) -> list[str]:
    """Every key under which a rule that matches one of `texts` could be filed."""
    keys = {""}
    for text in texts:
        words = text.replace(INNER_SPACE, " ").split(" ", _KEY_WORDS)[:_KEY_WORDS]
        keys.update(" ".join(words[: count + 1]) for count in range(len(words)))
    return sorted(keys)


def _spellings(specifier: str) -> dict[str, bool]:
    """Each pattern, and whether it is loose: unquoted, and so fit only to deny or ask."""
    written = specifier.strip()
    if written.endswith(":*"):
        written = written[:-2].rstrip() + " *"
    spellings = {written: False}
    with suppress(ValueError):  # A prefix may end inside a quotation.
        words = shlex.split(written)
        if not re.search(r"[$`|&;<>(){}~?\[#\n]", written):
            spellings.setdefault(" ".join(_requoted(words)), False)
        unquoted = " ".join(words)
        spellings.setdefault(unquoted, True)
        at_home = re.sub(r"(?<= )(~|\$HOME|\$\{HOME\})(?=[/ ]|$)", SANDBOX_HOME, unquoted)
        spellings.setdefault(at_home, True)
    return spellings


def _requoted(words: list[str]) -> Iterator[str]:
    for word in words:
        yield word if is_plain(word.replace("*", "x")) else quote(word)


def _file(index: JsonObject, rule_id: str, pattern: str, loose: bool) -> None:
    stem = pattern.removesuffix(" *")
    head, wildcard, _ = stem.partition("*")
    words = head.split(" ")[:-1] if wildcard else head.split(" ")
    rule = {
        "id": rule_id,
        "regex": _regex(pattern, loose),
        "literal": "*" not in pattern,
        "loose": loose,
        "compound": bool(re.search(r"[|&;<>]", pattern)),
    }
    index["by_words"].setdefault(" ".join(words[:_KEY_WORDS]), []).append(rule)
    if not rule["compound"]:
        start = {"id": rule_id, "head": head, "whole": not wildcard}
        index["by_program"].setdefault(words[0] if words else "", []).append(start)


def _regex(pattern: str, loose: bool) -> str:
    marked = _ENCLOSED.sub(lambda found: found[0].replace(" ", INNER_SPACE), pattern)
    stem, rest = (marked[:-2], f"(?:{marked[-2]}.*)?") if pattern.endswith(" *") else (marked, "")
    # In `SUITE=* make`, a wildcard that spanned words would allow `SUITE=a rm -r . make`.
    assignments = None if loose else _LEADING_ASSIGNMENTS.match(pattern, 0, len(stem))
    split = assignments.end() if assignments else 0
    regex = wildcards(stem[:split], _ONE_WORD) + wildcards(stem[split:]) + rest
    return "(?s)^" + regex.replace(INNER_SPACE, r"[ \x00]") + "$"
