"""What is known of the shell at one point in a script: its directory, variables and functions."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

from gateway.core.sessions import SANDBOX_HOME, ShellState
from gateway.policy.shell.arguments import Argument

_MAX_DIRECTORIES = 16
_MAX_VALUE = 4_096
_INTEGER = re.compile(r"-?[0-9]*")
# Bash sets these itself, or does not keep what is assigned to them.
_VOLATILE = re.compile(
    r"[0-9]+|\W|_|BASH\w*|EPOCH\w*|S?RANDOM|SECONDS|LINENO|(OLD)?PWD|REPLY|OPT(ARG|IND)|MAPFILE"
    r"|FUNCNAME|PIPESTATUS|DIRSTACK|GROUPS|E?UID|PPID|HISTCMD|SHELLOPTS|SHLVL|PATH"
)


class Vague(Enum):
    NUMBER = "digits"
    # Unset, the operator's own, or a number: text that arithmetic can safely evaluate.
    UNTAINTED = "untainted"
    ANYTHING = "anything"


# An Argument is one of the files that its glob matches.
Value = str | Argument | Vague


@dataclass(frozen=True, slots=True)
class Flow:
    # None stands for a directory that cannot be told. Empty after `exit`.
    directories: frozenset[str | None]
    values: Mapping[str, Value] = field(default_factory=dict)
    # The value of every other variable.
    others: Vague = Vague.UNTAINTED
    # Those that are certainly defined.
    functions: frozenset[str] = frozenset()
    read_only: frozenset[str] = frozenset()
    # Those that the script may have made arrays.
    arrays: frozenset[str] = frozenset()

    @classmethod
    def starting(cls, state: ShellState) -> "Flow":
        values: dict[str, Value] = {"HOME": SANDBOX_HOME}
        # Carried-over values may be secrets, so they never reach a decision or its record.
        values |= dict.fromkeys(state.env, Vague.ANYTHING)
        return cls(frozenset({state.cwd}), values)

    def value(self, name: str) -> Value:
        if name == "PWD" and name not in self.values and len(self.directories) == 1:
            return next(iter(self.directories)) or Vague.ANYTHING
        if name in ("PIPESTATUS", "EPOCHSECONDS", "RANDOM", "SECONDS", "LINENO", "OPTIND", "EUID"):
            return Vague.NUMBER
        if _VOLATILE.fullmatch(name):
            return Vague.ANYTHING
        return self.values.get(name, self.others)

    def assign(self, name: str, value: Value) -> "Flow":
        if isinstance(value, str) and len(value) > _MAX_VALUE:
            value = Vague.ANYTHING
        if name in self.read_only:
            value = either(self.value(name), value)
        return replace(self, values={**self.values, name: value})

    def with_arrays(self, names: Iterable[str]) -> "Flow":
        arrays = self.arrays.union(names)
        return self if arrays == self.arrays else replace(self, arrays=arrays)

    def forget(self, names: Iterable[str]) -> "Flow":
        forgotten = dict.fromkeys(names, Vague.ANYTHING)
        return replace(self, values={**self.values, **forgotten}) if forgotten else self

    def forget_all(self) -> "Flow":
        """For after code that was not read. Sourced files are taken to leave `HOME` alone."""
        flow = self.forget(name for name in self.values if name != "HOME")
        return replace(flow, others=Vague.ANYTHING)

    def in_new_shell(self) -> "Flow":
        """Which variables are exported is not tracked, so none is relied on."""
        flow = self.forget(name for name in self.values if name != "HOME")
        return replace(flow, functions=frozenset())

    def at(self, directories: Iterable[str | None]) -> "Flow":
        places = frozenset(directories)
        if len(places) > _MAX_DIRECTORIES:
            places = frozenset({*sorted(filter(None, places), key=len)[:_MAX_DIRECTORIES], None})
        return replace(self, directories=places)

    def __or__(self, other: "Flow") -> "Flow":
        """What holds whichever of the two ways was taken."""
        if self is other or not other.directories:
            return self
        if not self.directories:
            return other
        values = self.values
        if values is not other.values:
            values = {
                name: either(values.get(name, self.others), other.values.get(name, other.others))
                for name in values.keys() | other.values.keys()
            }
        others = self.others if self.others is other.others else Vague.ANYTHING
        functions, read_only = self.functions & other.functions, self.read_only | other.read_only
        arrays = self.arrays | other.arrays
        joined = Flow(self.directories, values, others, functions, read_only, arrays)
        return joined.at(self.directories | other.directories)


def is_number(value: Value) -> bool:
    return value is Vague.NUMBER or (isinstance(value, str) and bool(_INTEGER.fullmatch(value)))


def is_untainted(value: Value) -> bool:
    return value is Vague.UNTAINTED or is_number(value)


def either(one: Value, other: Value) -> Value:
    if one == other:
        return one
    if is_number(one) and is_number(other):
        return Vague.NUMBER
    return Vague.UNTAINTED if is_untainted(one) and is_untainted(other) else Vague.ANYTHING
