"""Analyses a simple command, and whatever it runs in turn: wrapped commands and functions."""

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
from gateway.policy.shell.commands import CommandContext, Invocation, describe
from gateway.policy.shell.expansion import expand, expand_assignment
from gateway.policy.shell.flow import Flow, Value
from gateway.policy.shell.lexer import parse
from gateway.policy.shell.limits import MAX_COMMANDS, Reading, limit_error
from gateway.policy.shell.operands import Effects
from gateway.policy.shell.rules import variable_name, written
from gateway.policy.shell.script import Command, change_directory
from gateway.policy.shell.syntax import Expansion, Node, Simple, Text, Word
from gateway.policy.shell.wrappers import (
    SHELLS,
    AllowScope,
    Wrapping,
    prints_only_paths,
    unwrap,
    unwrap_git,
)

_DESCRIPTOR = re.compile(r"[0-9]*-?")
_SAME_SHELL = frozenset({"command", "builtin", "time", "eval"})
_CHANGES_DIRECTORY = frozenset({"cd", "pushd", "popd"})
# This many characters in a command's facts count as one step towards `MAX_STEPS`.
_CHARACTERS_PER_STEP = 128


class Branches(NamedTuple):
    """The shell's state after a command, if it succeeded and if it failed."""

    succeeded: Flow
    failed: Flow

    @property
    def either(self) -> Flow:
        return self.succeeded | self.failed


class Invoker(ABC):
    """The half of the tree walker that handles simple commands. `reader` adds control flow."""

    def __init__(self, exported: frozenset[str]) -> None:
        self.reading = Reading()
        self.commands: list[Command] = []
        self._exported = exported
        self._functions: dict[str, list[Node]] = {}
        self._calling: set[str] = set()

    @abstractmethod
    def walk(self, node: Node, flow: Flow, context: CommandContext) -> Branches: ...

    @abstractmethod
    def walk_isolated(self, node: Node, flow: Flow, context: CommandContext) -> None:
        """Walks a node that runs in its own process, and so cannot change this shell's state."""

    @abstractmethod
    def merge_states(self, run: Callable[[], object], flow: Flow) -> Flow:
        """Calls `run`, and returns the merge of `flow` and every state that it walks through."""

    @abstractmethod
    def walk_expansions(self, words: Iterable[Word], flow: Flow, context: CommandContext) -> Flow:
        """Walks the commands and assignments that expanding `words` carries out."""

    def simple(self, node: Simple, flow: Flow, context: CommandContext) -> Branches:
        count = next((i for i, w in enumerate(node.words) if not _assigns(w)), len(node.words))
        assignments, words = node.words[:count], node.words[count:]
        flow = self.walk_expansions(words, flow, context)
        call = Invocation(node.source, self._arguments(words, flow), flow.directories, context)
        change = StateChange(flow)
        prefix = []
        for word in assignments:
            change.flow = self.walk_expansions([word], change.flow, context)
            prefix.append(expand_assignment(word, change.flow))
            change.assign(prefix[-1])
        if call.arguments and assignments:
            change.flow = change.flow.forget(change.assigns)
        targets = [redirect.body or redirect.target for redirect in node.redirects]
        change.flow = self.walk_expansions(targets, change.flow, context)
        call.streams = self._streams(node, flow | change.flow)
        call.context = self.with_here_input(node, context)
        if not call.arguments:
            self._report(call, change)
            return Branches(change.flow, change.flow)
        if change.opaque_reason:
            self.reading.mark_opaque(node.source, change.opaque_reason)
        if prefix:
            call.context = replace(call.context, assignments=(*context.assignments, *prefix))
        if call.arguments[0].text in self._functions:
            return self._call_function(call, change.flow)
        succeeded, failed = self._invoke(call, change.flow, node)
        return Branches(succeeded, failed | change.flow if node.redirects else failed)

    def with_here_input(self, node: Simple, context: CommandContext) -> CommandContext:
        text = "".join(
            f" {r.source}{r.target.source}" + (f"\n{r.body.source}" if r.body else "")
            for r in node.redirects
            if r.operator.startswith("<<")
        )
        return replace(context, here_input=context.here_input + text) if text else context

    def bind(self, name: str, value: Value, flow: Flow, context: CommandContext) -> Flow:
        """Assigns a variable for a loop or an expansion.

        The assignment is reported as a command if the name may be an environment variable's.
        """
        change = StateChange(flow)
        change.set(name, value)
        if name != name.lower() or name in self._exported or name.endswith("_proxy"):
            self._report(Invocation(f"{name}=…", [], flow.directories, context), change)
        return change.flow

    def define(self, name: str, body: Node, flow: Flow, context: CommandContext) -> Flow:
        """A function's body is analysed at each call, and here in case a call is missed."""
        if name == "command_not_found_handle" or name in DECLARATIONS or name == "cat":
            self.reading.mark_opaque(
                name, "is redefined, which changes how other commands are read"
            )
        self.walk_isolated(body, flow, context)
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
                    self.reading.mark_opaque(
                        node.source, "has `>&`, which expands its target twice; use `&>`"
                    )
                if "<" in redirect.operator:
                    streams.reads.append(target)
                if ">" in redirect.operator:
                    streams.redirects.append(target)
        return streams

    def _call_function(self, call: Invocation, flow: Flow) -> Branches:
        name, context = call.arguments[0].text, call.context
        if name in flow.functions:
            self._split_streams(call, flow)
            self._report(
                replace(call, context=replace(context, needs_allow=False)), StateChange(flow)
            )
            end = flow
        else:
            end = self._invoke(call, flow).either
        if name in self._calling:
            self.reading.mark_opaque(name, "calls itself, which is not followed; use a loop")
            return Branches(end, end)
        self._calling.add(name)
        for body in list(self._functions[name]):
            end |= self.merge_states(partial(self.walk, body, flow, context), flow)
        self._calling.remove(name)
        return Branches(end, end)

    def _invoke(self, call: Invocation, flow: Flow, node: Simple | None = None) -> Branches:
        name, *arguments = call.arguments
        if not name.known or re.match(r"\w+\[", name.text):
            self.reading.mark_opaque(
                name.source, "is a program known only at run time; write its name"
            )
        git = call.git
        if git and git.defines_alias:
            self.reading.mark_opaque(call.source, "defines a git alias; write the subcommand out")
        wrapping = unwrap_git(git.arguments) if git else unwrap(call.program, arguments)
        change = change_of(name.text, arguments, flow)
        if not wrapping:
            self._report(call, change)
            return Branches(change.flow, flow if name.text in _CHANGES_DIRECTORY else change.flow)
        if not call.is_system_program:
            wrapping.scope = AllowScope.OUTER
        if wrapping.opaque_reason:
            self.reading.mark_opaque(call.source, wrapping.opaque_reason)
            if node and call.program in SHELLS:
                wrapping.scripts += _here_scripts(node)
        if wrapping.scope is not AllowScope.OUTER:
            self._split_streams(call, flow)
        context = _inside(call.context, self._report(call, change, wrapping), wrapping)
        if call.program == "xargs":
            from_file = not node or any("<" in redirect.operator for redirect in node.redirects)
            piped = not (from_file or context.here_input or wrapping.scope is AllowScope.OUTER)
            found = "find" not in self._functions and prints_only_paths(context.upstream)
            context = replace(context, gets_paths=piped and found)
        with self.reading.nested():
            return self._run_inner(call, wrapping, change.flow, context)

    def _run_inner(
        self, call: Invocation, wrapping: Wrapping, flow: Flow, context: CommandContext
    ) -> Branches:
        name = call.arguments[0].text
        variables = [variable_name(assignment) for assignment in wrapping.assignments]
        if any(map(is_evaluated, variables)):
            self.reading.mark_opaque(call.source, "sets a variable whose value bash runs as code")
        start = flow if name in _SAME_SHELL else flow.in_new_shell().forget(variables)
        if wrapping.directory:
            start = start.at(change_directory(start.directories, wrapping.directory))
        if name == "trap":
            start = start.forget_all().at(start.directories | {None})
        outcome = Branches(flow, flow)
        for arguments in wrapping.commands:
            inner = Invocation(written(arguments), arguments, start.directories, context)
            if name == "time" and inner.arguments[0].text in self._functions:
                outcome = self._call_function(inner, start)
            else:
                outcome = self._invoke(inner, start)
        for script in wrapping.scripts:
            if not script.known and script.sample is None:
                self.reading.mark_opaque(
                    call.source, "runs text known only at run time; write it out"
                )
            self.reading.step(len(script.text) // _CHARACTERS_PER_STEP)
            tree = parse(script.text, self.reading)
            if name == "eval":
                outcome = self.walk(tree, start, context)
            else:
                self.walk_isolated(tree, start, context)
        if name == "trap" and {"DEBUG", "ERR", "RETURN"} & {a.text.upper() for a in call.arguments}:
            flow = flow.forget_all()
        return outcome if name in _SAME_SHELL else Branches(flow, flow)

    def _split_streams(self, call: Invocation, flow: Flow) -> None:
        """Reports redirects separately, so they are judged even if the command needs no allow."""
        if call.streams.redirects or call.streams.reads:
            context = replace(call.context, assignments=())
            self._report(
                Invocation(call.source, [], call.directories, context, call.streams),
                StateChange(flow),
            )
            call.streams = Effects()

    def _report(
        self, call: Invocation, change: StateChange, wrapping: Wrapping | None = None
    ) -> Command:
        if change.opaque_reason:
            self.reading.mark_opaque(call.source, change.opaque_reason)
        if len(self.commands) >= MAX_COMMANDS:
            raise limit_error(f"more than {MAX_COMMANDS:,} commands")
        context = call.context
        size = sum(len(a.text) for a in (*call.arguments, *context.assignments))
        size += sum(len(spelling["text"]) for spelling in context.allow)
        size += len(context.here_input) + sum(map(len, context.literal))
        self.reading.step(size // _CHARACTERS_PER_STEP + len(context.assignments))
        # Each argument may become a path in each directory.
        folders = sum(len(each or "") for each in call.directories) // (4 * _CHARACTERS_PER_STEP)
        self.reading.step(len(call.arguments) * (len(call.directories) // 2 + folders))
        self.commands.append(describe(call, change, wrapping, self._exported))
        return self.commands[-1]


def _assigns(word: Word) -> bool:
    first = word.parts[0]
    return isinstance(first, Text) and not first.quoted and bool(ASSIGNMENT.match(first.value))


def _variables(word: Word) -> list[str]:
    """The variables that make a program's name opaque, even if the script has just set them."""
    names = (part.variable for part in word.parts if isinstance(part, Expansion))
    return [name for name in names if name and name not in ("HOME", "PWD")]


def _here_scripts(node: Simple) -> list[Argument]:
    words = [r.body or r.target for r in node.redirects if r.operator.startswith("<<")]
    texts = ["".join(p.value if isinstance(p, Text) else p.source for p in w.parts) for w in words]
    return [Argument.literal(text) for text in texts]


def _inside(context: CommandContext, outer: Command, wrapping: Wrapping) -> CommandContext:
    """The context of the commands that the wrapper `outer` runs."""
    read_only = wrapping.scope is AllowScope.INNER_IF_READ_ONLY
    return replace(
        context,
        needs_allow=context.needs_allow and wrapping.scope is not AllowScope.OUTER,
        assignments=(*context.assignments, *wrapping.assignments),
        allow=tuple(outer.facts["allow"]),
        literal=tuple(outer.facts["literal"]),
        wrapper_specifier=outer.exact_specifier if read_only else context.wrapper_specifier,
    )
