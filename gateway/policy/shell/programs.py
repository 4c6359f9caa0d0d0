"""The tables of `programs.toml`, which is read once, on import."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Literal, NamedTuple

from gateway.core.values import JsonObject

_VERSIONED = re.compile(r"(python|pip)([23](?:\.[0-9]+)?)")


class Option(NamedTuple):
    # Its synonyms.
    names: tuple[str, ...]
    # `=` if it takes a value, `?` if it takes one only within the same word, or else empty.
    takes: str = ""


@dataclass(frozen=True, slots=True)
class Syntax:
    """How one program or subcommand reads its arguments. `programs.toml` explains the fields."""

    # An unlisted program is assumed to accept bundled flags (`-ab`), but not abbreviations.
    style: Literal["getopt", "bundles", "words"] = "bundles"
    flags: Mapping[str, Option] = field(default_factory=dict)
    means: Mapping[str, str] = field(default_factory=dict)
    marks: Mapping[str, str] = field(default_factory=dict)
    aliases: Mapping[str, str] | None = None
    ends: bool = False
    runs: int | None = None
    names_code: str = ""
    files: int | None = None
    operands: int = 0
    dashless: bool = False

    def options(self, flag: str) -> list[Option]:
        """The option with that name, or else every option that it abbreviates."""
        if flag in self.flags:
            return [self.flags[flag]]
        if self.style != "getopt" or not flag.startswith("--"):
            return []
        return list(dict.fromkeys(o for name, o in self.flags.items() if name.startswith(flag)))

    def inherited(self) -> "Syntax":
        """The syntax of a subcommand that has no table of its own."""
        if self.ends:
            return Syntax(self.style)
        return Syntax(self.style, self.flags, self.means)


UNLISTED = Syntax()


def name_and_version(program: str) -> tuple[str, str]:
    """`pip3.12` gives `pip` and `3.12.`. The final dot stops 3.1 from being a prefix of 3.12."""
    found = _VERSIONED.fullmatch(program)
    return (found[1], f"{found[2]}.") if found else (program, "")


def _read_tables() -> dict[str, Syntax]:
    text = files(__package__).joinpath("programs.toml").read_text()
    merged: dict[str, JsonObject] = {}
    for paths, table in tomllib.loads(text).items():
        for path in paths.split(", "):
            merged[path] = merged.get(path, {}) | table
    tables: dict[str, Syntax] = {}
    for path in sorted(merged, key=len):
        above = [tables[each] for each in tables if path.startswith(f"{each} ")]
        tables[path] = _syntax(merged[path], above[-1].inherited() if above else Syntax("getopt"))
    return tables


def _syntax(table: JsonObject, base: Syntax) -> Syntax:
    options = [
        Option(tuple(entry.rstrip("=?").split("/")), entry[-1] if entry[-1] in "=?" else "")
        for entry in table.get("flags", "").split()
    ]
    flags = {**base.flags, **{name: option for option in options for name in option.names}}
    fields: JsonObject = table | {"flags": flags}
    if "aliases" in table:
        pairs = table["aliases"].items()
        fields["aliases"] = {alias: name for group, name in pairs for alias in group.split(", ")}
    return replace(base, **fields)


# By program, or by program and subcommands: `git push`.
SYNTAXES = _read_tables()
