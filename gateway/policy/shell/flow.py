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
# Bash sets these variables itself, or ignores what is assigned to them.
_VOLATILE = re.compile(
    r"[0-9]+|\W|_|BASH\w*|EPOCH\w*|S?RANDOM|SECONDS|LINENO|(OLD)?PWD|REPLY|OPT(ARG|IND)|MAPFILE"
    r"|FUNCNAME|PIPESTATUS|DIRSTACK|GROUPS|E?UID|PPID|HISTCMD|SHELLOPTS|SHLVL|PATH"
)


class Vague(Enum):
    """What is known of a variable whose exact value is not."""

    NUMBER = "digits"
    # Unset, set by the operator, or a number. Arithmetic can safely evaluate such a value.
    UNTAINTED = "untainted"
    ANYTHING = "anything"


# An Argument here is a glob. The value is one of its matches, as in `for f in *.py`.
Value = str | Argument | Vague


@dataclass(frozen=True, slots=True)
class Flow:
    # Where the shell may be. None stands for a directory known only at run time. Empty after
    # `exit`.
    directories: frozenset[str | None]
    values: Mapping[str, Value] = field(default_factory=dict)
    # The value of every other variable.
    others: Vague = Vague.UNTAINTED
    # The functions that are defined on every path to this point.
    functions: frozenset[str] = frozenset()
    read_only: frozenset[str] = frozenset()
    # The variables that the script may have made arrays.
    arrays: frozenset[str] = frozenset()

    @classmethod
    def starting(cls, state: ShellState) -> "Flow":
        values: dict[str, Value] = {"HOME": SANDBOX_HOME}
        # Values left by earlier calls may be secrets, so keep them out of decisions and the audit
        # log.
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
        """The state after code that was not analysed. Assumes that the code leaves `HOME` alone."""
        flow = self.forget(name for name in self.values if name != "HOME")
        return replace(flow, others=Vague.ANYTHING)

    def in_new_shell(self) -> "Flow":
        """The state in a child shell. Exports are not tracked, so only `HOME` keeps its value."""
        flow = self.forget(name for name in self.values if name != "HOME")
        return replace(flow, functions=frozenset())

    def at(self, directories: Iterable[str | None]) -> "Flow":
        places = frozenset(directories)
        if len(places) > _MAX_DIRECTORIES:
            places = frozenset({*sorted(filter(None, places), key=len)[:_MAX_DIRECTORIES], None})
        return replace(self, directories=places)

    def __or__(self, other: "Flow") -> "Flow":
        """Merges two branches: the result holds whichever of them was taken."""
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
    """The most precise value that describes both."""
    if one == other:
        return one
    if is_number(one) and is_number(other):
        return Vague.NUMBER
    return Vague.UNTAINTED if is_untainted(one) and is_untainted(other) else Vague.ANYTHING
