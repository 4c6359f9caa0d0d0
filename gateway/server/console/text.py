"""Untrusted text as HTML in which every character can be seen. No I/O."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from markupsafe import Markup, escape

from gateway.core.decisions import Part
from gateway.core.patches import LineKind, classified
from gateway.core.text import hidden_in as hidden_characters

# Beyond this many, invisible characters are still spelt out, but as plain text with no <span>.
_MAX_STYLED = 5000
_MAX_MARKS = 2000
# A decision lists no more parts than this.
_MAX_PARTS = 100
# Each part is searched for in the whole command.
_MAX_SEARCHED = 20_000


def hidden_in(text: str) -> set[str]:
    return hidden_characters(text, keep="\n\t")


def spelt_out(text: str) -> str:
    """Replaces invisible characters with their code points, in plain text, as a title needs."""
    return text.translate({ord(each): f"⟨U+{ord(each):04X}⟩" for each in hidden_in(text)})


def shown(text: str) -> Markup:
    """Escapes the text, and shows each invisible character as a badge with its code point."""
    hidden = hidden_in(text)
    if not hidden or sum(map(text.count, hidden)) > _MAX_STYLED:
        return escape(spelt_out(text))
    badges = {ord(each): f'<span class="unseen">U+{ord(each):04X}</span>' for each in hidden}
    return Markup(str(escape(text)).translate(badges))


def tail(text: str, lines: int, characters: int) -> str:
    return "\n".join(text[-characters:].split("\n")[-lines:])


def marked(command: str, parts: Sequence[Part], length: int | None = None) -> Markup:
    """The command, or its first `length` characters, highlighting what no rule allows."""
    pieces, done = [], 0
    spans = _undecided_spans(command, parts)
    command = command[:length]
    for start, end in spans:
        if end > done and start < len(command):
            start = max(start, done)
            pieces += [
                shown(command[done:start]),
                Markup("<mark>%s</mark>") % shown(command[start:end]),
            ]
            done = end
    return Markup().join([*pieces, shown(command[done:])])


def _undecided_spans(command: str, parts: Sequence[Part]) -> list[tuple[int, int]]:
    """Parts carry no position, so this searches for their text. In doubt, it marks too much."""
    undecided = [part.text for part in parts if part.verdict != "allow"]
    if undecided and len(command) > _MAX_SEARCHED:
        return [(0, len(command))]
    spans: list[tuple[int, int]] = []
    for text in dict.fromkeys(undecided):
        found = [match.span() for match in re.finditer(_pattern(text), command)]
        spans += found
        if not found or len(spans) > _MAX_MARKS or len(undecided) >= _MAX_PARTS:
            return [(0, len(command))]
    return sorted(spans)


def _pattern(text: str) -> str:
    if text.startswith("> /"):
        # A redirect's part names the absolute target, while the command may spell it differently.
        return rf">[>|]?[ \t]*[^\s>]{{0,200}}{re.escape(text.rpartition('/')[2])}['\"]?"
    # A truncated part has no known end, so match to the end of the command.
    ending = r"(?s:.*)" if text.endswith("…") else r"(?![\w-])"
    return rf"(?<![\w-]){re.escape(text.removesuffix('…'))}{ending}"


def coloured_diff(diff: str) -> Markup:
    """The `---` and `+++` lines are left out, since they only repeat the file's name."""
    return coloured_lines(
        (kind, line)
        for kind, line in classified(diff)
        if kind != "header" or not line.startswith(("--- ", "+++ ", "index "))
    )


def coloured_lines(lines: Iterable[tuple[LineKind, str]]) -> Markup:
    block = Markup('<span class="%s">%s\n</span>')
    return Markup().join(
        block % (kind, shown("\n".join(text for _, text in run)))
        for kind, run in groupby(lines, key=lambda line: line[0])
    )
