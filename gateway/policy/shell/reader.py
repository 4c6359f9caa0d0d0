"""Walks a script's control flow, tracking the shell's state at each simple command."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from pathlib import PurePath

from gateway.core.errors import InvalidInput
from gateway.core.sessions import ShellState
from gateway.policy.shell import syntax
from gateway.policy.shell.commands import CommandContext
from gateway.policy.shell.expansion import arithmetic_names, expand, subscripted, value_of
from gateway.policy.shell.flow import Flow, Vague, Value, either
from gateway.policy.shell.invocations import Branches, Invoker
from gateway.policy.shell.lexer import parse
from gateway.policy.shell.script import Script
from gateway.policy.shell.syntax import Node, Word

_MAX_LINE = 1_000
_COUNTER = re.compile(r"\(\( *([A-Za-z_]\w*) *= *[0-9]+ *;")
# A `for` loop over known words is unrolled up to this many iterations, nested loops included.
_MAX_UNROLLED = 12


def read_script(text: str, state: ShellState, host_path: PurePath | None = None) -> Script:
    """Analyses `text` as a new bash in `state` would run it. Raises InvalidInput past a limit."""
    if "\0" in text:
        raise InvalidInput("command", "holds a NUL character")
    reader = _Reader(frozenset(state.env))
    lines = (text.strip(),) if len(text) <= _MAX_LINE else ()
    context = CommandContext(lines=lines, host_path=str(host_path) if host_path else None)
    reader.walk(parse(text, reader.reading), Flow.starting(state), context)
    return Script(tuple(reader.commands), tuple(dict.fromkeys(reader.reading.opaque_reasons)))


class _Reader(Invoker):
    def __init__(self, exported: frozenset[str]) -> None:
        super().__init__(exported)
        # Inside a loop or function, the merge of all states so far: `break` can leave at any point.
        self._passed: Flow | None = None
        self._unrolled = 1

    def walk(self, node: Node, flow: Flow, context: CommandContext) -> Branches:
        self.reading.step(1 + len(flow.values) // 8)
        if isinstance(node, syntax.Simple):
            outcome = self.simple(node, flow, context)
        else:
            with self.reading.nested():
                outcome = self._compound(node, flow, context)
        if self._passed:
            self._passed |= outcome.either
        return outcome

    def walk_isolated(self, node: Node, flow: Flow, context: CommandContext) -> None:
        passed, self._passed = self._passed, None
        self.walk(node, flow, context)
        self._passed = passed

    def merge_states(self, run: Callable[[], object], flow: Flow) -> Flow:
        outer, self._passed = self._passed, flow
        run()
        passed, self._passed = self._passed, outer
        return passed

    def _compound(self, node: Node, flow: Flow, context: CommandContext) -> Branches:
        match node:
            case syntax.Sequence(items):
                outcome = Branches(flow, flow)
                for item in items:
                    outcome = self.walk(item, outcome.either, context)
                return outcome
            case syntax.AndOr():
                return self._and_or(node, flow, context)
            case syntax.Not(body):
                succeeded, failed = self.walk(body, flow, context)
                return Branches(failed, succeeded)
            case syntax.Pipeline(stages):
                self._pipeline(stages, flow, context)
            case syntax.Subshell(body):
                self.walk_isolated(body, flow, context)
            case syntax.If():
                flow = self._if(node, flow, context)
            case syntax.Case(arms):
                for arm in arms:  # `;&` falls through, so each arm may follow any before it.
                    flow |= self.walk(arm, flow, context).either
            case syntax.Loop(head, body):
                flow = self._loop(head, body, flow, context)
            case syntax.Function(name, body):
                flow = self.define(name, body, flow, context)
            case syntax.Redirected(body, redirects):
                flow = self.simple(redirects, flow, context).either
                succeeded, failed = self.walk(body, flow, self.with_here_input(redirects, context))
                return Branches(succeeded, failed | flow)
            case syntax.Test(words, arithmetic):
                flow = self._evaluate(
                    arithmetic, self.walk_expansions(words, flow, context), context
                )
            case syntax.Each(name, words):
                flow = self.walk_expansions(words, flow, context).forget([name])
        return Branches(flow, flow)

    def _and_or(self, node: syntax.AndOr, flow: Flow, context: CommandContext) -> Branches:
        succeeded, failed = self.walk(node.first, flow, context)
        for operator, item in node.rest:
            if operator == "&&":
                outcome = self.walk(item, succeeded, context)
                succeeded, failed = outcome.succeeded, failed | outcome.failed
            else:
                outcome = self.walk(item, failed, context)
                succeeded, failed = succeeded | outcome.succeeded, outcome.failed
        return Branches(succeeded, failed)

    def _pipeline(self, stages: list[Node], flow: Flow, context: CommandContext) -> None:
        simples = [stage if isinstance(stage, syntax.Simple) else None for stage in stages]
        texts = [" ".join(word.source for word in s.words) if s else "…" for s in simples]
        upstream = context.upstream
        for index, (stage, simple) in enumerate(zip(stages, simples, strict=True)):
            lines = (*context.lines[:1], " | ".join(texts[index : index + 4])[:_MAX_LINE])
            lines += (" | ".join(texts[index : index + 2])[:_MAX_LINE],)
            inner = replace(
                context, lines=lines if context.lines else ("", *lines), upstream=upstream
            )
            self.walk_isolated(stage, flow, inner)
            # `upstream` can end up in the exact specifier of a standing approval, so renaming
            # anything in `syntax` changes this `repr` and stops such approvals from matching.
            text = (
                simple.source + self.with_here_input(simple, CommandContext()).here_input
                if simple
                else repr(stage)
            )
            upstream = f"{upstream} | {text}" if upstream else text
            self.reading.step(len(upstream) // 4_096)

    def _if(self, node: syntax.If, flow: Flow, context: CommandContext) -> Flow:
        ends = []
        for condition, body in node.branches:
            succeeded, flow = self.walk(condition, flow, context)
            ends.append(self.walk(body, succeeded, context).either)
        return reduce(or_, ends, self.walk(node.otherwise, flow, context).either)

    def _loop(self, head: Node, body: Node, flow: Flow, context: CommandContext) -> Flow:
        for expression in head.arithmetic if isinstance(head, syntax.Test) else ():
            if counter := _COUNTER.match(expression.source):
                flow = self.bind(counter[1], Vague.NUMBER, flow, context)
        if not isinstance(head, syntax.Each):
            both = syntax.Sequence([head, body])
            return self._repeat(lambda start: self.walk(both, start, context), flow)
        flow = self.walk_expansions(head.words, flow, context)
        values = self._loop_values(head.words, flow)
        unrolled, self._unrolled = self._unrolled, self._unrolled * len(values)

        def each(start: Flow) -> None:
            for value in values:
                self.walk(body, self.bind(head.name, value, start, context), context)

        flow = self._repeat(each, flow)
        self._unrolled = unrolled
        return flow

    def _loop_values(self, words: list[Word], flow: Flow) -> list[Value]:
        arguments = [argument for word in words for argument in expand(word, flow, self.reading)]
        values: list[Value] = [
            argument if argument.spreads and argument.pattern else value_of(argument)
            for argument in arguments
        ]
        if 0 < len(values) * self._unrolled <= _MAX_UNROLLED and len(self.commands) < 100:
            return values
        return [reduce(either, values)] if values else [Vague.ANYTHING]

    def _repeat(self, run: Callable[[Flow], object], flow: Flow) -> Flow:
        """Finds a loop's fixed point: widens the starting state until it fits every iteration."""
        count = len(self.commands)
        while True:
            start, defined = flow, sum(map(len, self._functions.values()))
            flow = self.merge_states(partial(run, start), start)
            if None in start.directories:
                flow = flow.at(start.directories)
            elif flow.directories != start.directories:
                flow = flow.at(flow.directories | {None})
            if flow == start and defined == sum(map(len, self._functions.values())):
                return flow
            del self.commands[count:]

    def walk_expansions(self, words: Iterable[Word], flow: Flow, context: CommandContext) -> Flow:
        for word in words:
            for part in word.parts:
                if isinstance(part, syntax.Text):
                    continue
                self.reading.step()
                if part.script:
                    self.walk_isolated(part.script, flow, context)
                flow = self._evaluate(
                    part.arithmetic, self.walk_expansions(part.words, flow, context), context
                )
                if part.assigns:
                    flow = flow.with_arrays(subscripted(part.source))
                    flow = self.bind(part.assigns, Vague.ANYTHING, flow, context)
        return flow

    def _evaluate(self, expressions: list[Word], flow: Flow, context: CommandContext) -> Flow:
        for expression in expressions:
            flow = self.walk_expansions([expression], flow, context)
            names = arithmetic_names(expression, flow)
            if names is None:
                problem = "is arithmetic on text that may hold code; use `[ … ]` or plain numbers"
                self.reading.mark_opaque(expression.source, problem)
            elif any(sign in expression.source for sign in ("=", "++", "--")):
                flow = flow.with_arrays(subscripted(expression.source))
                for name in dict.fromkeys(names):
                    flow = self.bind(name, either(flow.value(name), Vague.NUMBER), flow, context)
        return flow
