"""Lays untrusted text out so that none of it starts a line of the terminal, even when it wraps."""

import re
from collections.abc import Iterable

from rich.cells import cell_len, chop_cells
from rich.text import Text

from gateway.core.patches import classified
from gateway.core.text import visible

_BAR = "│ "
_MIN_WIDTH = 10
_DIFF_STYLES = {
    "added": "green",
    "removed": "red",
    "hunk": "cyan",
    "note": "yellow",
    "header": "bold",
}


def barred(lines: Iterable[tuple[str, str]], width: int) -> list[Text]:
    """Each line comes with its style."""
    room = max(width - len(_BAR), _MIN_WIDTH)
    return [
        Text.assemble((_BAR, "dim"), (piece, style))
        for line, style in lines
        for piece in chop_cells(visible(line, keep="\t").expandtabs(4), room) or [""]
    ]


def diff_lines(diff: str, width: int) -> list[Text]:
    """The `---` and `+++` lines are left out where a `diff --git` line names the file."""
    repeats = ("index ", "--- ", "+++ ") if re.search("(?m)^diff --git ", diff) else ()
    lines = (
        (line, _DIFF_STYLES.get(kind, ""))
        for kind, line in classified(diff)
        if kind != "header" or not line.startswith(repeats)
    )
    return barred(lines, width)


def hanging(lead: Text, text: str | Text, width: int) -> list[Text]:
    """`text` after `lead`, wrapped between words and indented. A `Text` is escaped already."""
    body = text if isinstance(text, Text) else Text(visible(text))
    room = max(width - lead.cell_len, _MIN_WIDTH)
    breaks, position, used = [], 0, 0
    for word in re.findall(r"[^ ]+ ?| ", body.plain):
        for piece in chop_cells(word, room):
            if used + cell_len(piece) > room:
                breaks.append(position)
                used = 0
            position, used = position + len(piece), used + cell_len(piece)
    first, *rest = body.divide(breaks)
    return [Text.assemble(lead, first), *(Text.assemble(" " * lead.cell_len, row) for row in rest)]


def labelled(label: str, text: str | Text, width: int, style: str = "cyan") -> list[Text]:
    return hanging(Text(f"{label}: ", style), text, width)
