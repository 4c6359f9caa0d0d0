"""What the slips inside a piece of Rego do to its value. No syntax, and no I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gateway.policy.opa.lint.syntax import Path
from gateway.policy.opa.lint.typos import SOME_TOOLS, AbsentData, Slip, Tools, UnknownArgument, both

Slips = frozenset[Slip]
NONE: Slips = frozenset()


@dataclass(frozen=True, slots=True)
class Value:
    """The default is a value of which nothing is known."""

    # Where it is, if it is a part of `input` or `data`.
    path: Path | None = None
    # The strings that it can be, or that it holds, if all are written out.
    choices: frozenset[str] | None = None
    members: frozenset[str] | None = None
    tools: Tools = None
    # The slips that leave it undefined, make it false, make it true, or take members from it.
    undefined: Slips = NONE
    false: Slips = NONE
    true: Slips = NONE
    thinned: Slips = NONE

    @property
    def failing(self) -> Slips:
        return self.undefined | self.false

    def bound(self) -> "Value":
        """In a variable. Had it been undefined, the rule would have stopped there."""
        return replace(self, undefined=NONE)


def computed_from(values: Sequence[Value]) -> Value:
    """The result of a function about which nothing more is known."""
    return Value(
        tools=SOME_TOOLS if any(value.tools for value in values) else None,
        undefined=union(value.undefined for value in values),
    )


def all_of(conditions: Sequence[Value]) -> Value:
    tools = None
    for condition in conditions:
        tools = both(tools, condition.tools)
    return Value(
        tools=tools,
        undefined=within(union(each.failing for each in conditions), tools),
        true=within(union(each.true for each in conditions), tools),
    )


def negation(value: Value) -> Value:
    """Absent data under `not` is taken to be meant."""
    true = (typo for typo in value.failing if not isinstance(typo, AbsentData))
    return Value(tools=value.tools and SOME_TOOLS, false=value.true, true=optional(true))


def within(typos: Slips, tools: Tools) -> Slips:
    return frozenset(
        typo.within(tools) if isinstance(typo, UnknownArgument) else typo for typo in typos
    )


def optional(typos: Iterable[Slip]) -> Slips:
    return frozenset(
        replace(typo, optional=True)
        if isinstance(typo, UnknownArgument) and not typo.tools
        else typo
        for typo in typos
    )


def union(groups: Iterable[Slips]) -> Slips:
    return NONE.union(*groups)
