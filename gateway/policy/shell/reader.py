"""Follows a script's control flow, and hands each simple command what is known where it stands."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce
from operator import or_

from gateway.core.errors import InvalidInput
from gateway.core.sessions import ShellState
from gateway.policy.shell import syntax
from gateway.policy.shell.commands import Setting
from gateway.policy.shell.expansion import arithmetic_names, expand, subscripted, value_of
from gateway.policy.shell.flow import Flow, Vague, Value, either
from gateway.policy.shell.invocations import Branches, Invoker
from gateway.policy.shell.lexer import parse
from gateway.policy.shell.script import Script
from gateway.policy.shell.syntax import Node, Word

_MAX_LINE = 1_000
_COUNTER = re.compile(r"\(\( *([A-Za-z_]\w*) *= *[0-9]+ *;")
# A loop over this few known words is read once for each.
_MAX_UNROLLED = 12


def read_script(text: str, state: ShellState) -> Script:
    """Reads `text` as a fresh bash in `state` would. Raises InvalidInput past the limits."""
    if "\0" in text:
        raise InvalidInput("command", "holds a NUL character")
    reader = _Reader(frozenset(state.env))
    setting = Setting(lines=(text.strip(),) if len(text) <= _MAX_LINE else ())
    reader.walk(parse(text, reader.reading), Flow.starting(state), setting)
    return Script(tuple(reader.commands), tuple(dict.fromkeys(reader.reading.doubts)))


class _Reader(Invoker):
    def __init__(self, exported: frozenset[str]) -> None:
        super().__init__(exported)
        # Inside a loop or function: every state passed through, since `break` can leave at any.
        self._passed: Flow | None = None
        self._unrolled = 1

    def walk(self, node: Node, flow: Flow, setting: Setting) -> Branches:
        self.reading.step(1 + len(flow.values) // 8)
        if isinstance(node, syntax.Simple):
            outcome = self.simple(node, flow, setting)
        else:
            with self.reading.nested():
                outcome = self._compound(node, flow, setting)
        if self._passed:
            self._passed |= outcome.either
        return outcome

    def apart(self, node: Node, flow: Flow, setting: Setting) -> None:
        passed, self._passed = self._passed, None
        self.walk(node, flow, setting)
        self._passed = passed

    def leaving_anywhere(self, run: Callable[[], object], flow: Flow) -> Flow:
        outer, self._passed = self._passed, flow
        run()
        passed, self._passed = self._passed, outer
        return passed

    def _compound(self, node: Node, flow: Flow, setting: Setting) -> Branches:
        match node:
            case syntax.Sequence(items):
                outcome = Branches(flow, flow)
                for item in items:
                    outcome = self.walk(item, outcome.either, setting)
                return outcome
            case syntax.AndOr():
                return self._and_or(node, flow, setting)
            case syntax.Not(body):
                succeeded, failed = self.walk(body, flow, setting)
                return Branches(failed, succeeded)
            case syntax.Pipeline(stages):
                self._pipeline(stages, flow, setting)
            case syntax.Subshell(body):
                self.apart(body, flow, setting)
            case syntax.If():
                flow = self._if(node, flow, setting)
            case syntax.Case(arms):
                for arm in arms:  # `;&` falls through, so each arm may follow any before it.
                    flow |= self.walk(arm, flow, setting).either
            case syntax.Loop(head, body):
                flow = self._loop(head, body, flow, setting)
            case syntax.Function(name, body):
                flow = self.define(name, body, flow, setting)
            case syntax.Redirected(body, redirects):
                flow = self.simple(redirects, flow, setting).either
                succeeded, failed = self.walk(body, flow, self.fed_by(redirects, setting))
                return Branches(succeeded, failed | flow)
            case syntax.Test(words, arithmetic):
                flow = self._evaluate(arithmetic, self.effects(words, flow, setting), setting)
            case syntax.Each(name, words):
                flow = self.effects(words, flow, setting).forget([name])
        return Branches(flow, flow)

    def _and_or(self, node: syntax.AndOr, flow: Flow, setting: Setting) -> Branches:
        succeeded, failed = self.walk(node.first, flow, setting)
        for operator, item in node.rest:
            if operator == "&&":
                outcome = self.walk(item, succeeded, setting)
                succeeded, failed = outcome.succeeded, failed | outcome.failed
            else:
                outcome = self.walk(item, failed, setting)
                succeeded, failed = succeeded | outcome.succeeded, outcome.failed
        return Branches(succeeded, failed)

    def _pipeline(self, stages: list[Node], flow: Flow, setting: Setting) -> None:
        simples = [stage if isinstance(stage, syntax.Simple) else None for stage in stages]
        texts = [" ".join(word.source for word in s.words) if s else "…" for s in simples]
        upstream = setting.upstream
        for index, (stage, simple) in enumerate(zip(stages, simples, strict=True)):
            lines = (*setting.lines[:1], " | ".join(texts[index : index + 4])[:_MAX_LINE])
            lines += (" | ".join(texts[index : index + 2])[:_MAX_LINE],)
            inner = replace(
                setting, lines=lines if setting.lines else ("", *lines), upstream=upstream
            )
            self.apart(stage, flow, inner)
            text = simple.source + self.fed_by(simple, Setting()).fed if simple else repr(stage)
            upstream = f"{upstream} | {text}" if upstream else text
            self.reading.step(len(upstream) // 4_096)

    def _if(self, node: syntax.If, flow: Flow, setting: Setting) -> Flow:
        ends = []
        for condition, body in node.branches:
            succeeded, flow = self.walk(condition, flow, setting)
            ends.append(self.walk(body, succeeded, setting).either)
        return reduce(or_, ends, self.walk(node.otherwise, flow, setting).either)

    def _loop(self, head: Node, body: Node, flow: Flow, setting: Setting) -> Flow:
        for expression in head.arithmetic if isinstance(head, syntax.Test) else ():
            if counter := _COUNTER.match(expression.source):
                flow = self.bind(counter[1], Vague.NUMBER, flow, setting)
        if not isinstance(head, syntax.Each):
            both = syntax.Sequence([head, body])
            return self._repeat(lambda start: self.walk(both, start, setting), flow)
        flow = self.effects(head.words, flow, setting)
        values = self._loop_values(head.words, flow)
        unrolled, self._unrolled = self._unrolled, self._unrolled * len(values)

        def each(start: Flow) -> None:
            for value in values:
                self.walk(body, self.bind(head.name, value, start, setting), setting)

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
        """Reads a loop's body again from a vaguer start until the start covers every round."""
        count = len(self.commands)
        while True:
            start, defined = flow, sum(map(len, self._functions.values()))
            flow = self.leaving_anywhere(partial(run, start), start)
            if None in start.directories:
                flow = flow.at(start.directories)
            elif flow.directories != start.directories:
                flow = flow.at(flow.directories | {None})
            if flow == start and defined == sum(map(len, self._functions.values())):
                return flow
            del self.commands[count:]

    def effects(self, words: Iterable[Word], flow: Flow, setting: Setting) -> Flow:
        for word in words:
            for part in word.parts:
                if isinstance(part, syntax.Text):
                    continue
                self.reading.step()
                if part.script:
                    self.apart(part.script, flow, setting)
                flow = self._evaluate(
                    part.arithmetic, self.effects(part.words, flow, setting), setting
                )
                if part.assigns:
                    flow = flow.with_arrays(subscripted(part.source))
                    flow = self.bind(part.assigns, Vague.ANYTHING, flow, setting)
        return flow

    def _evaluate(self, expressions: list[Word], flow: Flow, setting: Setting) -> Flow:
        for expression in expressions:
            flow = self.effects([expression], flow, setting)
            names = arithmetic_names(expression, flow)
            if names is None:
                problem = "is arithmetic on text that may hold code; use `[ … ]` or plain numbers"
                self.reading.doubt(expression.source, problem)
            elif any(sign in expression.source for sign in ("=", "++", "--")):
                flow = flow.with_arrays(subscripted(expression.source))
                for name in dict.fromkeys(names):
                    flow = self.bind(name, either(flow.value(name), Vague.NUMBER), flow, setting)
        return flow
