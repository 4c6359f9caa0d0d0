"""Formats diffs and effects for the terminal."""

from collections.abc import Iterator

from gateway.core.effects import Change, Diff, Effects, MovedRef
from gateway.core.patches import FilePatch, classified, quoted, split_patch
from gateway.core.text import visible

_LETTERS = {"added": "A", "modified": "M", "deleted": "D"}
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
    """As `git diff --stat`. A path whose lines the diff does not have gets its kind instead."""
    files = split_patch(diff.diff)[1]
    rows = [(_title(each), _summary(each), *each.counts()) for each in files]
    named = {path for each in files for path in (each.old_path, each.path)}
    rows += [
        (quoted(each.path), each.kind, 0, 0) for each in diff.changes if each.path not in named
    ]
    if rows:
        most = max(added + removed for _, _, added, removed in rows)
        names, digits = min(max(len(row[0]) for row in rows), width * 5 // 8), len(str(most))
        scale = min(1, max(width - names - digits - 6, _MIN_BAR) / max(most, 1))
        for name, summary, added, removed in rows:
            plus, minus = (max(round(count * scale), count > 0) for count in (added, removed))
            bar = _painted("+" * plus, "added", colour) + _painted("-" * minus, "removed", colour)
            yield f" {name:<{names}} | {summary or f'{added + removed:>{digits}} {bar}'}".rstrip()
        yield (
            f" {counted(len(rows), 'file')} changed, "
            f"{counted(sum(row[2] for row in rows), 'insertion')}(+), "
            f"{counted(sum(row[3] for row in rows), 'deletion')}(-)"
        )
    yield from (f" {ref_line(ref)}" for ref in diff.refs)


def status_line(change: Change, separator: str = "\t") -> str:
    return f"{_LETTERS[change.kind]}{separator}{quoted(change.path)}"


def ref_line(ref: MovedRef) -> str:
    where = f" in {quoted(ref.repository)}" if ref.repository else ""
    old, new = (_abbreviated(each) for each in (ref.old, ref.new))
    return visible(f"{ref.name}{where}: {old} -> {new}")


def listing(effects: Effects, limit: int) -> list[str]:
    lines = [status_line(change, " ") for change in effects.changes[:limit]]
    lines += map(ref_line, effects.refs[:limit])
    left = effects.count + len(effects.refs) - len(lines)
    return [f"  {line}" for line in [*lines, *([f"and {left:,} more"] if left else [])]]


def brief(effects: Effects, limit: int = 5) -> str:
    return "\n".join([f"{_OUTCOMES[effects.state]} {effects.extent()}:", *listing(effects, limit)])


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _abbreviated(target: str | None) -> str:
    return "(none)" if target is None else target if target.startswith("ref: ") else target[:7]


def _title(file: FilePatch) -> str:
    return " => ".join(map(quoted, dict.fromkeys((file.old_path, file.path))))


def _summary(file: FilePatch) -> str:
    return "Bin" if "\nBinary files " in file.text else "not shown" if file.is_summary else ""


def _painted(text: str, kind: str, colour: bool) -> str:
    return f"\x1b[{_COLOURS[kind]}m{text}\x1b[m" if colour and text and kind in _COLOURS else text
