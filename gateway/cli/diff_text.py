"""Formats diffs and effects for the terminal."""

from collections.abc import Iterator

from gateway.core.effects import Change, Diff, Effects
from gateway.core.patches import classified, quoted
from gateway.core.summary_text import file_detail, file_name, ref_line
from gateway.core.text import counted, visible

LETTERS = {"added": "A", "modified": "M", "deleted": "D", "renamed": "R"}
_COLOURS = {"header": 1, "removed": 31, "added": 32, "note": 33, "hunk": 36}
_OUTCOMES = {
    "applied": "Changed",
    "pending": "It has run, and would change",
    "discarded": "Discarded changes to",
    "staged": "Staged changes to",
    "undone": "Undone since: changes to",
}
_MIN_BAR = 10


def for_terminal(diff: str, *, colour: bool) -> Iterator[str]:
    for kind, line in classified(diff):
        yield _painted(visible(line, keep="\t"), kind, colour)


def stat(diff: Diff, width: int, *, colour: bool) -> Iterator[str]:
    """As `git diff --stat`. A file whose lines were not counted gets the reason instead."""
    summary = diff.summary
    files = sorted(summary.files, key=lambda file: file.path)
    rows = [(file_name(each, " => "), each.added or 0, each.removed or 0, each) for each in files]
    if rows:
        most = max(added + removed for _, added, removed, _ in rows)
        names, digits = min(max(len(row[0]) for row in rows), width * 5 // 8), len(str(most))
        scale = min(1, max(width - names - digits - 6, _MIN_BAR) / max(most, 1))
        for name, added, removed, file in rows:
            plus, minus = (max(round(count * scale), count > 0) for count in (added, removed))
            bar = _painted("+" * plus, "added", colour) + _painted("-" * minus, "removed", colour)
            lines = file_detail(file) if file.uncounted else f"{added + removed:>{digits}} {bar}"
            yield f" {name:<{names}} | {lines}".rstrip()
        unknown = sum(summary.uncounted.values())
        yield (
            f" {counted(summary.count, 'file')} changed, "
            f"{counted(summary.added, 'insertion')}(+), {counted(summary.removed, 'deletion')}(-)"
            + f", not counting {counted(unknown, 'file')}"
            * bool(unknown)
        )
    yield from (f" {ref_line(ref)}" for ref in summary.refs)


def status_line(change: Change, separator: str = "\t") -> str:
    return f"{LETTERS[change.kind]}{separator}{quoted(change.path)}"


def listing(effects: Effects, limit: int) -> list[str]:
    lines = [status_line(change, " ") for change in effects.changes[:limit]]
    lines += map(ref_line, effects.refs[:limit])
    left = effects.count + len(effects.refs) - len(lines)
    return [f"  {line}" for line in [*lines, *([f"and {left:,} more"] if left else [])]]


def brief(effects: Effects, limit: int = 5) -> str:
    return "\n".join([f"{_OUTCOMES[effects.state]} {effects.extent()}:", *listing(effects, limit)])


def _painted(text: str, kind: str, colour: bool) -> str:
    return f"\x1b[{_COLOURS[kind]}m{text}\x1b[m" if colour and text and kind in _COLOURS else text
