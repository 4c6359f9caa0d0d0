"""Every word of a command that may be a file, whatever the program does with it."""

import re
from collections.abc import Iterator
from itertools import pairwise

from gateway.policy.shell.arguments import Argument, Kind, Piece
from gateway.policy.shell.script import Command, Target, locate

# These programs read what to run from a file that the command line need not name.
_RECIPES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}
# These replace or delete files anywhere in a folder that they are given.
_OVERWRITING = re.compile(
    r"rsync .*|git (-C \S+ )?(checkout|restore|clean|rm|stash) .*|find .* -(exec|execdir|delete).*"
    r"|cp (.* )?(-[a-zA-Z]*[rRa]|--recursive|--archive).*",
    re.DOTALL,
)


def overwrites_folders(command: Command) -> bool:
    return bool(_OVERWRITING.fullmatch(" ".join((command.program, *command.argv[1:]))))


def only_appends(command: Command) -> bool:
    """Whether the command's redirects only append: it has no single `>`, and it is not `tee`."""
    return command.program != "tee" and not re.search(r"(?<!>)>(?![>]|&[0-9])", command.text)


def mentioned_paths(command: Command) -> tuple[Target, ...]:
    return locate(_candidates(command), command.directories)[0]


def _candidates(command: Command) -> Iterator[Argument]:
    words = command.arguments
    if words and "/" in words[0].text:
        yield words[0]
    recipes = _RECIPES.get(command.program, ())
    yield from map(Argument.literal, recipes)
    # What runs when the word is a folder: `make -C web`, `python3 tools`.
    inside = ("__main__.py",) if command.program.startswith("python") else recipes
    for before, word in pairwise(words):
        head = word.head
        if not word.text or "\n" in word.text:
            continue
        if not head.startswith("-"):
            yield word
            for name in inside:
                yield Argument.of(word.source, [*word.pieces, Piece(Kind.LITERAL, f"/{name}")])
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
