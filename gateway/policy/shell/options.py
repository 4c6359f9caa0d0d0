"""Separates options from operands, as getopt does."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gateway.policy.shell.arguments import Argument


@dataclass(slots=True)
class Options:
    # Each flag as `-x` or `--name`, with its value if it takes one.
    flags: list[tuple[str, Argument | None]] = field(default_factory=list)
    operands: list[Argument] = field(default_factory=list)
    # An argument known only at run time might be a further option.
    unsure: bool = False

    def has(self, wanted: str) -> bool:
        return any(_is_one_of(flag, wanted) for flag, _ in self.flags)

    def values(self, wanted: str) -> list[Argument]:
        return [value for flag, value in self.flags if value and _is_one_of(flag, wanted)]


def split_options(
    arguments: Sequence[Argument], valued: str = "", *, attached: str = "", mixed: bool = True
) -> Options:
    """Splits `arguments`. Each list of flags is one string, with spaces between the flags.

    `valued` flags take a value. `attached` flags take one only within the same word (`-i.bak`).
    Unless `mixed`, the first operand ends the options, as for a program that runs another.
    """
    options = Options()
    rest = iter(arguments)
    for argument in rest:
        head = argument.head
        if argument.text == "--":
            break
        options.unsure |= argument.may_be_any_option
        if not head.startswith("-") or argument.text == "-":
            options.operands.append(argument)
            if not mixed:
                break
        elif head.startswith("--"):
            flag, equals, _ = head.partition("=")
            value = argument.after(len(flag) + 1) if equals else None
            if not equals and _is_one_of(flag, valued):
                value = next(rest, None)
            options.flags.append((flag, value))
        else:
            for end, letter in enumerate(head[1:64], 2):
                flag, value = f"-{letter}", None
                if _is_one_of(flag, f"{valued} {attached}") and argument.text[end:]:
                    value = argument.after(end)
                elif _is_one_of(flag, valued):
                    value = next(rest, None)
                options.flags.append((flag, value))
                if value:
                    break
            else:
                options.unsure |= len(head) > 64
    options.operands += rest
    options.unsure |= any(value.spreads for _, value in options.flags if value)
    return options


def names(table: str) -> frozenset[str]:
    return frozenset(table.split())


def _is_one_of(flag: str, wanted: str) -> bool:
    """A long flag may be abbreviated."""
    if " " in flag:
        return False
    return f" {flag}" in f" {wanted}" if flag.startswith("--") else f" {flag} " in f" {wanted} "
