"""A simple command, and everything that it runs in turn."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gateway.policy.shell.arguments import Argument
from gateway.policy.shell.builtins import (
    ASSIGNMENT,
    DECLARATIONS,
    StateChange,
    change_of,
    is_evaluated,
)
from gateway.policy.shell.commands import Invocation, Setting, describe
from gateway.policy.shell.expansion import expand, expand_assignment
from gateway.policy.shell.flow import Flow, Value
from gateway.policy.shell.lexer import parse
from gateway.policy.shell.limits import MAX_COMMANDS, Reading, too_much
from gateway.policy.shell.operands import Effects
from gateway.policy.shell.rules import variable_name, written
from gateway.policy.shell.script import Command, change_directory
from gateway.policy.shell.syntax import Expansion, Node, Simple, Text, Word
from gateway.policy.shell.wrappers import (
    SHELLS,
    Sight,
    Wrapping,
    prints_only_paths,
    unwrap,
    unwrap_git,
)

_DESCRIPTOR = re.compile(r"[0-9]*-?")
_SAME_SHELL = frozenset({"command", "builtin", "time", "eval"})
_CHANGES_DIRECTORY = frozenset({"cd", "pushd", "popd"})
# Each of these many characters in a command's facts counts as one step of reading.
_CHARACTERS_A_STEP = 128


class Branches(NamedTuple):
    succeeded: Flow
    failed: Flow

    @property
    def either(self) -> Flow:
        return self.succeeded | self.failed


class Invoker(ABC):
    def __init__(self, exported: frozenset[str]) -> None:
        self.reading = Reading()
        self.commands: list[Command] = []
        self._exported = exported
        self._functions: dict[str, list[Node]] = {}
        self._calling: set[str] = set()

    @abstractmethod
    def walk(self, node: Node, flow: Flow, setting: Setting) -> Branches: ...

    @abstractmethod
    def apart(self, node: Node, flow: Flow, setting: Setting) -> None:
        """Walks a node that runs in a process of its own."""

    @abstractmethod
    def leaving_anywhere(self, run: Callable[[], object], flow: Flow) -> Flow:
        """What holds at every point that `run` walks through."""

    @abstractmethod
    def effects(self, words: Iterable[Word], flow: Flow, setting: Setting) -> Flow:
        """Walks the commands and assignments that expanding `words` carries out."""

    def simple(self, node: Simple, flow: Flow, setting: Setting) -> Branches:
        count = next((i for i, w in enumerate(node.words) if not _assigns(w)), len(node.words))
        assignments, words = node.words[:count], node.words[count:]
        flow = self.effects(words, flow, setting)
        call = Invocation(node.source, self._arguments(words, flow), flow.directories, setting)
        change = StateChange(flow)
        prefix = []
        for word in assignments:
            change.flow = self.effects([word], change.flow, setting)
            prefix.append(expand_assignment(word, change.flow))
            change.assign(prefix[-1])
        if call.arguments and assignments:
            change.flow = change.flow.forget(change.assigns)
        targets = [redirect.body or redirect.target for redirect in node.redirects]
        change.flow = self.effects(targets, change.flow, setting)
        call.streams = self._streams(node, flow | change.flow)
        call.setting = self.fed_by(node, setting)
        if not call.arguments:
            self._report(call, change)
            return Branches(change.flow, change.flow)
        if change.doubt:
            self.reading.doubt(node.source, change.doubt)
        if prefix:
            call.setting = replace(call.setting, assignments=(*setting.assignments, *prefix))
        if call.arguments[0].text in self._functions:
            return self._call_function(call, change.flow)
        succeeded, failed = self._invoke(call, change.flow, node)
        return Branches(succeeded, failed | change.flow if node.redirects else failed)

    def fed_by(self, node: Simple, setting: Setting) -> Setting:
        fed = "".join(
            f" {r.source}{r.target.source}" + (f"\n{r.body.source}" if r.body else "")
            for r in node.redirects
            if r.operator.startswith("<<")
        )
        return replace(setting, fed=setting.fed + fed) if fed else setting

    def bind(self, name: str, value: Value, flow: Flow, setting: Setting) -> Flow:
        """An assignment by a loop or an expansion. It is reported if the name could matter."""
        change = StateChange(flow)
        change.set(name, value)
        if name != name.lower() or name in self._exported or name.endswith("_proxy"):
            self._report(Invocation(f"{name}=…", [], flow.directories, setting), change)
        return change.flow

    def define(self, name: str, body: Node, flow: Flow, setting: Setting) -> Flow:
        """The body is read at each call, and here too, in case a call is not seen."""
        if name == "command_not_found_handle" or name in DECLARATIONS or name == "cat":
            self.reading.doubt(name, "is redefined, which changes how other commands are read")
        self.apart(body, flow, setting)
        bodies = self._functions.setdefault(name, [])
        if not any(body is known for known in bodies):
            bodies.append(body)
        return replace(flow, functions=flow.functions | {name})

    def _arguments(self, words: list[Word], flow: Flow) -> list[Argument]:
        declares = bool(words) and words[0].bare in DECLARATIONS
        arguments = []
        for word in words:
            if declares and _assigns(word):
                arguments.append(expand_assignment(word, flow))
            elif not arguments and (names := _variables(word)):
                arguments += expand(word, flow.forget(names), self.reading)
            else:
                arguments += expand(word, flow, self.reading)
        self.reading.step(len(arguments))
        return arguments

    def _streams(self, node: Simple, flow: Flow) -> Effects:
        streams = Effects()
        for redirect in node.redirects:
            if redirect.operator.startswith("<<"):
                continue
            for target in expand(redirect.target, flow, self.reading):
                if redirect.operator.endswith("&") and _DESCRIPTOR.fullmatch(target.sample or "?"):
                    continue
                if redirect.operator == ">&" and not re.fullmatch(r"[\w./-]+", target.text):
                    self.reading.doubt(
                        node.source, "has `>&`, which expands its target twice; use `&>`"
                    )
                if "<" in redirect.operator:
                    streams.reads.append(target)
                if ">" in redirect.operator:
                    streams.redirects.append(target)
        return streams

    def _call_function(self, call: Invocation, flow: Flow) -> Branches:
        name, setting = call.arguments[0].text, call.setting
        if name in flow.functions:
            self._split_streams(call, flow)
            self._report(
                replace(call, setting=replace(setting, needs_allow=False)), StateChange(flow)
            )
            end = flow
        else:
            end = self._invoke(call, flow).either
        if name in self._calling:
            self.reading.doubt(name, "calls itself, which is not followed; use a loop")
            return Branches(end, end)
        self._calling.add(name)
        for body in list(self._functions[name]):
            end |= self.leaving_anywhere(partial(self.walk, body, flow, setting), flow)
        self._calling.remove(name)
        return Branches(end, end)

    def _invoke(self, call: Invocation, flow: Flow, node: Simple | None = None) -> Branches:
        name, *arguments = call.arguments
        if not name.known or re.match(r"\w+\[", name.text):
            self.reading.doubt(name.source, "is a program known only at run time; write its name")
        git = call.git
        if git and git.defines_alias:
            self.reading.doubt(call.source, "defines a git alias; write the subcommand out")
        wrapping = unwrap_git(git.arguments) if git else unwrap(call.program, arguments)
        change = change_of(name.text, arguments, flow)
        if not wrapping:
            self._report(call, change)
            return Branches(change.flow, flow if name.text in _CHANGES_DIRECTORY else change.flow)
        if not call.is_system_program:
            wrapping.sight = Sight.OUTER
        if wrapping.doubt:
            self.reading.doubt(call.source, wrapping.doubt)
            if node and call.program in SHELLS:
                wrapping.scripts += _here_scripts(node)
        if wrapping.sight is not Sight.OUTER:
            self._split_streams(call, flow)
        setting = _inside(call.setting, self._report(call, change, wrapping), wrapping)
        if call.program == "xargs":
            from_file = not node or any("<" in redirect.operator for redirect in node.redirects)
            piped = not (from_file or setting.fed or wrapping.sight is Sight.OUTER)
            found = "find" not in self._functions and prints_only_paths(setting.upstream)
            setting = replace(setting, gets_paths=piped and found)
        with self.reading.nested():
            return self._run_inner(call, wrapping, change.flow, setting)

    def _run_inner(
        self, call: Invocation, wrapping: Wrapping, flow: Flow, setting: Setting
    ) -> Branches:
        name = call.arguments[0].text
        variables = [variable_name(assignment) for assignment in wrapping.assignments]
        if any(map(is_evaluated, variables)):
            self.reading.doubt(call.source, "sets a variable whose value bash runs as code")
        start = flow if name in _SAME_SHELL else flow.in_new_shell().forget(variables)
        if wrapping.directory:
            start = start.at(change_directory(start.directories, wrapping.directory))
        if name == "trap":
            start = start.forget_all().at(start.directories | {None})
        outcome = Branches(flow, flow)
        for arguments in wrapping.commands:
            inner = Invocation(written(arguments), arguments, start.directories, setting)
            if name == "time" and inner.arguments[0].text in self._functions:
                outcome = self._call_function(inner, start)
            else:
                outcome = self._invoke(inner, start)
        for script in wrapping.scripts:
            if not script.known and script.sample is None:
                self.reading.doubt(call.source, "runs text known only at run time; write it out")
            self.reading.step(len(script.text) // _CHARACTERS_A_STEP)
            tree = parse(script.text, self.reading)
            if name == "eval":
                outcome = self.walk(tree, start, setting)
            else:
                self.apart(tree, start, setting)
        if name == "trap" and {"DEBUG", "ERR", "RETURN"} & {a.text.upper() for a in call.arguments}:
            flow = flow.forget_all()
        return outcome if name in _SAME_SHELL else Branches(flow, flow)

    def _split_streams(self, call: Invocation, flow: Flow) -> None:
        """Moves redirects to a part of their own, where the command itself needs no cover."""
        if call.streams.redirects or call.streams.reads:
            setting = replace(call.setting, assignments=())
            self._report(
                Invocation(call.source, [], call.directories, setting, call.streams),
                StateChange(flow),
            )
            call.streams = Effects()

    def _report(
        self, call: Invocation, change: StateChange, wrapping: Wrapping | None = None
    ) -> Command:
        if change.doubt:
            self.reading.doubt(call.source, change.doubt)
        if len(self.commands) >= MAX_COMMANDS:
            raise too_much(f"more than {MAX_COMMANDS:,} commands")
        setting = call.setting
        size = sum(len(a.text) for a in (*call.arguments, *setting.assignments)) + len(setting.fed)
        size += sum(len(spelling["text"]) for spelling in setting.allow) + sum(
            map(len, setting.literal)
        )
        self.reading.step(size // _CHARACTERS_A_STEP + len(setting.assignments))
        self.reading.step(len(call.arguments) * (len(call.directories) // 2))
        self.commands.append(describe(call, change, wrapping, self._exported))
        return self.commands[-1]


def _assigns(word: Word) -> bool:
    first = word.parts[0]
    return isinstance(first, Text) and not first.quoted and bool(ASSIGNMENT.match(first.value))


def _variables(word: Word) -> list[str]:
    """Those that make a program's name opaque, even where the script has just set them."""
    names = (part.variable for part in word.parts if isinstance(part, Expansion))
    return [name for name in names if name and name not in ("HOME", "PWD")]


def _here_scripts(node: Simple) -> list[Argument]:
    fed = [r.body or r.target for r in node.redirects if r.operator.startswith("<<")]
    texts = ["".join(p.value if isinstance(p, Text) else p.source for p in w.parts) for w in fed]
    return [Argument.literal(text) for text in texts]


def _inside(setting: Setting, outer: Command, wrapping: Wrapping) -> Setting:
    return replace(
        setting,
        needs_allow=setting.needs_allow and wrapping.sight is not Sight.OUTER,
        assignments=(*setting.assignments, *wrapping.assignments),
        allow=tuple(outer.facts["allow"]),
        literal=tuple(outer.facts["literal"]),
        answers_to=outer.exact_specifier if wrapping.sight is Sight.READING else setting.answers_to,
    )
