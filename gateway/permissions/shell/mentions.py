"""Every word of a command that may be a file, whatever the program does with it."""

from collections.abc import Iterator
from itertools import pairwise

from gateway.permissions.shell.arguments import Argument
from gateway.permissions.shell.paths import locate
from gateway.permissions.shell.script import Command, Target

# What these programs run is written in a file that they need not be told of.
_RECIPES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}


def mentioned_paths(command: Command) -> tuple[Target, ...]:
    return locate(_candidates(command), command.directories)[0]


def _candidates(command: Command) -> Iterator[Argument]:
    words = command.arguments
    if words and "/" in words[0].text:
        yield words[0]
    yield from map(Argument.literal, _RECIPES.get(command.program, ()))
    for before, word in pairwise(words):
        head = word.head
        if not word.text or "\n" in word.text:
            continue
        if not head.startswith("-"):
            yield word
        # `--config=a.yml`, `-fa.yml`, `@body.json`, `tests/a.py::test_b`, `python -m tools.a`.
        if "=" in head:
            yield word.after(head.index("=") + 1 + ("=@" in head))
        elif head.startswith("@") or (len(head) > 2 and head[0] == "-" != head[1]):
            yield word.after(1 if head[0] == "@" else 2)
        elif "::" in head:
            yield Argument.literal(head.partition("::")[0])
        elif before.text == "-m" and word.known and command.program.startswith("python"):
            module = word.text.replace(".", "/")
            yield from map(Argument.literal, (f"{module}.py", f"{module}/__main__.py"))
