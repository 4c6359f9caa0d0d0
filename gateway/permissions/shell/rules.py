"""`Bash(...)` specifiers, compiled and indexed for the Rego package `callgate.shell`."""

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gateway.core.sessions import SANDBOX_HOME
from gateway.core.values import JsonObject

# Rules are filed under up to this many leading words, so `npm run a` never meets `npm run b`.
_KEY_WORDS = 3
_REGEX_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")
_PLAIN = re.compile(r"[\w@%+=:,./^-]+")
_LEADING_ASSIGNMENTS = re.compile(r"(?:\w+=\S* )*")
_ONE_WORD = r"""(?:'[^']*'|"[^"]*"|[^ '"\\])*"""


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
        words = text.split(" ", _KEY_WORDS)[:_KEY_WORDS]
        keys.update(" ".join(words[: count + 1]) for count in range(len(words)))
    return sorted(keys)


def escape(text: str) -> str:
    """Like `re.escape`, whose output RE2 does not always accept."""
    return _REGEX_SPECIAL.sub(r"\\\g<0>", text)


def quote(text: str) -> str:
    """The one spelling of a literal word that both rules and commands are brought to."""
    return text if _PLAIN.fullmatch(text) else "'" + text.replace("'", "'\\''") + "'"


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
        yield word if _PLAIN.fullmatch(word.replace("*", "x")) else quote(word)


def _file(index: JsonObject, rule_id: str, pattern: str, loose: bool) -> None:
    open_ended = pattern.endswith(" *")
    stem = pattern.removesuffix(" *")
    head, wildcard, _ = stem.partition("*")
    words = head.split(" ")[:-1] if wildcard else head.split(" ")
    rule = {
        "id": rule_id,
        "regex": f"(?s)^{_regex(stem, loose)}{'(?: .*)?' if open_ended else ''}$",
        "literal": "*" not in pattern,
        "loose": loose,
        "compound": bool(re.search(r"[|&;<>]", pattern)),
    }
    index["by_words"].setdefault(" ".join(words[:_KEY_WORDS]), []).append(rule)
    if not rule["compound"]:
        start = {"id": rule_id, "head": head, "whole": not wildcard}
        index["by_program"].setdefault(words[0] if words else "", []).append(start)


def _regex(stem: str, loose: bool) -> str:
    # In `SUITE=* make`, a wildcard that spanned words would allow `SUITE=a rm -r . make`.
    assignments = None if loose else _LEADING_ASSIGNMENTS.match(stem)
    split = assignments.end() if assignments else 0
    return _ONE_WORD.join(map(escape, stem[:split].split("*"))) + ".*".join(
        map(escape, stem[split:].split("*"))
    )
