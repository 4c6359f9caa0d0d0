"""The texts by which rules can name a command."""

import re
from collections.abc import Iterable, Sequence
from typing import TypedDict

from gateway.policy.shell.arguments import Argument
from gateway.policy.shell.options import names
from gateway.policy.shell.quoting import INNER_SPACE
from gateway.policy.shell.wrappers import NEED_LITERAL_RULE, SHELLS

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


class Spelling(TypedDict):
    text: str
    # The variables that were left out of `text`. It counts only if they are harmless.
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
    """Each form as written and in canonical quoting, after fewer and fewer of its assignments."""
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
    """A rule for the command's family. None where that would allow any code at all."""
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
