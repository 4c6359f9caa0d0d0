"""One command's report: its paths, and the facts that Rego judges."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from gateway.core.sessions import WORKSPACE_ROOT
from gateway.core.values import JsonObject
from gateway.policy.shell.arguments import Argument, Kind
from gateway.policy.shell.builtins import StateChange
from gateway.policy.shell.operands import Effects, effects_of, git_effects
from gateway.policy.shell.options import split_options
from gateway.policy.shell.rules import (
    Spelling,
    allow_spellings,
    canonical,
    deny_spellings,
    lookup_keys,
    runs_its_input,
    variable_name,
    wider_specifier,
)
from gateway.policy.shell.script import Command, Directories, change_directory, locate
from gateway.policy.shell.shapes import shapes, spelled_by, usage_facts
from gateway.policy.shell.usage import read_usages
from gateway.policy.shell.wrappers import (
    FIND_ACTIONS,
    NEED_LITERAL_RULE,
    Sight,
    Wrapping,
    as_path,
)

_SYSTEM_PROGRAM = re.compile(r"(?:(?:/usr)?/bin/)?[^/]+")
_FIND_EFFECTS = FIND_ACTIONS | {"-delete", "-fprint", "-fprint0", "-fprintf", "-fls"}
# After these, `--` is certainly the end of the options and not a value.
_SWITCHES = re.compile(r"--(stat|oneline|cached|staged|name-only|name-status|follow)|-p|-[0-9]+")
_VALUED = "-C -c --git-dir --work-tree --namespace --config-env --super-prefix --attr-source"
_HARMLESS = frozenset({"-C", "-P", "--no-pager", "--no-optional-locks", "--literal-pathspecs"})
_HARMLESS_CONFIG = ("color.", "core.quotepath=", "advice.")


class GitCall(NamedTuple):
    # From the subcommand on.
    arguments: list[Argument]
    directories: Directories
    # The options change nothing that an allow rule's author would mind.
    harmless: bool
    defines_alias: bool


@dataclass(frozen=True, slots=True)
class Setting:
    """What a command inherits from the text around it."""

    needs_allow: bool = True
    assignments: tuple[Argument, ...] = ()
    # The spellings of its wrappers: a rule that allows a wrapper by name allows what it runs.
    allow: tuple[Spelling, ...] = ()
    literal: tuple[str, ...] = ()
    # Set where only those count, to the exact specifier of the wrapper.
    answers_to: str | None = None
    # The pipeline and the whole line that it is part of, for rules with operators in them.
    lines: tuple[str, ...] = ()
    # The commands that are piped into it.
    upstream: str = ""
    # The here-documents and here-strings that it reads.
    fed: str = ""
    # It runs under an `xargs` that reads nothing but the paths that `find` prints.
    gets_paths: bool = False


@dataclass(slots=True)
class Invocation:
    source: str
    arguments: list[Argument]
    directories: Directories
    setting: Setting
    # Its own redirects.
    streams: Effects = field(default_factory=Effects)

    @property
    def program(self) -> str:
        return self.arguments[0].text.rpartition("/")[2] if self.arguments else ""

    @property
    def is_system_program(self) -> bool:
        """`./ls` is whatever the workspace says that it is."""
        return not self.arguments or bool(_SYSTEM_PROGRAM.fullmatch(self.arguments[0].text))

    @property
    def git(self) -> GitCall | None:
        return read_git(self.arguments[1:], self.directories) if self.program == "git" else None


def describe(
    call: Invocation, change: StateChange, wrapping: Wrapping | None, exported: frozenset[str]
) -> Command:
    """`exported` names the variables that earlier calls left in the environment."""
    git, setting = call.git, call.setting
    own = wrapping.own if wrapping and wrapping.own is not None else call.arguments[1:]
    if git and git.harmless:
        own = git.arguments
    effects = git_effects(git.arguments) if git else effects_of(call.program, own)
    places = git.directories if git else call.directories
    writes, unknown_write = locate(effects.writes, places)
    removes, unknown_remove = locate(effects.removes, places)
    redirects, unknown_redirect = locate(
        effects.redirects + call.streams.redirects, call.directories
    )
    reads = locate(effects.reads, places)[0] + locate(call.streams.reads, call.directories)[0]

    outer_only = wrapping is not None and wrapping.sight is Sight.OUTER
    inert = change.inert and effects.inert and call.is_system_program and not outer_only
    exports = [variable_name(assignment) for assignment in setting.assignments]
    if call.program == "read":
        exports = [name for name in exports if name != "IFS"]
    facts = _rule_facts(call, git, change) | _argument_facts(call.program, own)
    facts["inert"] = inert and (not git or in_workspace(places))
    facts["exports"] = exports + change.exports + [n for n in change.assigns if n in exported]
    facts["assigns"] = change.assigns
    return Command(
        text=call.source,
        program=call.program,
        argv=tuple(argument.text for argument in call.arguments),
        arguments=tuple(call.arguments),
        directories=places,
        needs_allow=setting.needs_allow
        and (outer_only or not wrapping or wrapping.own is not None),
        reads=reads,
        writes=writes,
        removes=removes,
        redirects=redirects,
        unknown_write=unknown_write,
        unknown_remove=unknown_remove,
        unknown_redirect=unknown_redirect,
        exact_specifier=facts["exact"][0] if facts["exact"] else None,
        wider_specifier=_wider(call, git),
        facts=facts,
    )


def _wider(call: Invocation, git: GitCall | None) -> str | None:
    if not call.arguments or call.setting.answers_to:
        return None
    arguments = [call.arguments[0], *git.arguments] if git and git.harmless else call.arguments
    return wider_specifier(call.program, call.setting.assignments, arguments)


def _rule_facts(call: Invocation, git: GitCall | None, change: StateChange) -> JsonObject:
    setting, arguments = call.setting, call.arguments
    allowed_forms, denied_forms = [arguments], [arguments]
    if arguments and arguments[0].source != call.program and call.program:
        denied_forms.append([Argument.literal(call.program), *arguments[1:]])
    if git and git.harmless and len(git.arguments) < len(arguments) - 1:
        allowed_forms.append([arguments[0], *git.arguments])
    words = [as_path(argument) for argument in arguments] if setting.gets_paths else arguments
    usages = read_usages(call.program, words[1:]) if arguments else []
    if usages and usages[0].global_flags:
        denied_forms.append([Argument.literal(call.program), *usages[0].from_subcommand])

    own = [] if setting.answers_to else allow_spellings(setting.assignments, allowed_forms)
    literal = [*setting.literal, *setting.lines[:1]]
    if own and not setting.assignments and not setting.fed:
        literal.append(call.source)
    if _needs_literal_rule(call):
        literal += [spelling["text"] for spelling in own if not spelling["skips"]]
        own = []
    allow = [*own, *setting.allow]
    deny = list(dict.fromkeys(deny_spellings(setting.assignments, denied_forms)))
    lines = list(dict.fromkeys([*setting.lines, call.source]))
    exact = setting.answers_to or (_exact(call) if arguments else change.assigns and call.source)
    variable = arguments and arguments[0].known and not all(a.known for a in arguments)
    return {
        "keys": lookup_keys([*(spelling["text"] for spelling in allow), *literal, *deny, *lines]),
        "allow": allow,
        "literal": list(dict.fromkeys(literal)),
        "exact": [exact] if exact else [],
        "deny": deny,
        "lines": lines,
        "usages": [usage_facts(usage, arguments[0].text) for usage in usages],
        "shapes": shapes(usages[0]) if variable else [],
        "spells": spelled_by(words) if variable else "",
    }


def _needs_literal_rule(call: Invocation) -> bool:
    if call.program == "find":
        return any(argument.text in _FIND_EFFECTS for argument in call.arguments)
    return call.program in NEED_LITERAL_RULE


def _exact(call: Invocation) -> str:
    """With the command's input, since that is the program of `python3 - <<END`."""
    setting = call.setting
    text = canonical([*setting.assignments, *call.arguments])
    piped = setting.upstream and runs_its_input(call.program)
    return f"{setting.upstream} | " * bool(piped) + text + setting.fed


def _argument_facts(program: str, arguments: Sequence[Argument]) -> JsonObject:
    texts = [argument.text for argument in arguments]
    end = _end_of_options(texts)
    # The tables join words with spaces, so a word that holds one must not be looked up.
    words = list(takewhile(lambda word: " " not in word, [program, *texts[:2]]))
    return {
        "name": program,
        # The name with none, one and two of its subcommands.
        "forms": [" ".join(words[: count + 1]) for count in range(len(words))],
        "args": texts,
        "unsure": [i for i, a in enumerate(arguments[:end]) if _may_be_option(program, a)],
        "spread": [i for i, a in enumerate(arguments) if a.spreads and _may_be_several(program, a)],
    }


def _end_of_options(texts: list[str]) -> int:
    for index, text in enumerate(texts):
        before = texts[index - 1] if index else ""
        if text == "--" and (before[:1] != "-" or "=" in before or _SWITCHES.fullmatch(before)):
            return index
    return len(texts)


def _may_be_option(program: str, argument: Argument) -> bool:
    return argument.may_be_any_option and _may_be_several(program, argument)


def _may_be_several(program: str, argument: Argument) -> bool:
    # None of find's actions has a dot or a slash, so no file that `*.py` matches is one.
    if program == "find" and not argument.has(Kind.UNKNOWN, Kind.WORDS):
        return not any(
            kind is Kind.LITERAL and set(text) & set("./") for kind, text in argument.pieces
        )
    return True


def read_git(arguments: Sequence[Argument], directories: Directories) -> GitCall:
    options = split_options(arguments, _VALUED, mixed=False)
    for place in options.values("-C"):
        directories = change_directory(directories, place)
    harmless = all(
        flag in _HARMLESS or (flag == "-c" and value is not None and _is_harmless_config(value))
        for flag, value in options.flags
    )
    if options.has("-C"):
        harmless &= None not in directories and in_workspace(directories)
    aliases = any(v.text.lower().startswith("alias.") for v in options.values("-c --config-env"))
    return GitCall(options.operands, directories, harmless, aliases)


def in_workspace(directories: Directories) -> bool:
    """A repository's config can name programs to run, and only the workspace's is protected."""
    return all(f"{place}/".startswith(f"{WORKSPACE_ROOT}/") for place in directories if place)


def _is_harmless_config(setting: Argument) -> bool:
    text = setting.text.lower()
    return setting.known and (text == "core.pager=cat" or text.startswith(_HARMLESS_CONFIG))
