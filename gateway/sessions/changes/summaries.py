"""Sums up a change set, from what was learnt while its diff was made. No I/O."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from gateway.core.changes import FileChange, Version, shown
from gateway.core.effects import FEW, ChangeSummary, FileSummary, MovedRef, Side, Uncounted
from gateway.core.text import encodable

_FOLDERS = 5


@dataclass(frozen=True, slots=True)
class Measure:
    """What comparing one path found."""

    added: int = 0
    removed: int = 0
    uncounted: Uncounted | None = None
    in_diff: bool = True

    def __add__(self, other: "Measure") -> "Measure":
        return Measure(
            self.added + other.added,
            self.removed + other.removed,
            self.uncounted or other.uncounted,
            self.in_diff and other.in_diff,
        )


def summarise(
    listed: Sequence[FileChange],
    measures: Mapping[str, Measure],
    renames: Mapping[str, str],
    leading: Collection[str],
    refs: tuple[MovedRef, ...],
    git: tuple[str, ...],
) -> ChangeSummary:
    """`renames` maps a new path to its old one."""
    by_path, sources = {each.path: each for each in listed}, set(renames.values())
    changes = _telling_first([each for each in listed if each.path not in sources], leading)
    files = tuple(
        _file(each, by_path[renames.get(each.path, each.path)], measures.get(each.path, Measure()))
        for each in changes
    )
    return ChangeSummary(
        count=len(files),
        kinds=Counter(each.kind for each in files),
        folders=dict(Counter(_top_folder(each.path) for each in files).most_common(_FOLDERS)),
        added=sum(each.added or 0 for each in files),
        removed=sum(each.removed or 0 for each in files),
        uncounted=Counter(each.uncounted for each in files if each.uncounted),
        not_in_diff=sum(not each.in_diff for each in files),
        files=files,
        ref_count=len(refs),
        refs=refs,
        git_count=len(git),
        git=git,
    )


def _telling_first(changes: list[FileChange], leading: Collection[str]) -> list[FileChange]:
    """Often only the first few are read, so a crowd of like changes must not bury an odd one."""

    def crowd(change: FileChange) -> tuple[str, str]:
        return _top_folder(shown(change.path)), change.kind

    sizes = Counter(map(crowd, changes))
    first = leading if len(leading) <= FEW else ()
    many = len(changes) > FEW
    return sorted(changes, key=lambda each: (each.path not in first, many * sizes[crowd(each)]))


def _top_folder(path: str) -> str:
    end = path.find("/", 1)
    return path[:end] if end > 0 else "."


def _file(change: FileChange, source: FileChange, measure: Measure) -> FileSummary:
    renamed, counted = source is not change, measure.uncounted is None

    def side(version: Version | None) -> Side | None:
        if version is None:
            return None
        size = None if measure.uncounted == "hidden" else version.size
        return Side(type=version.kind, mode=f"{version.mode:03o}", size=size)

    return FileSummary(
        path=encodable(shown(change.path)),
        kind="renamed" if renamed else change.kind,
        renamed_from=encodable(shown(source.path)) if renamed else None,
        added=measure.added if counted else None,
        removed=measure.removed if counted else None,
        uncounted=measure.uncounted,
        in_diff=measure.in_diff,
        before=side(source.before),
        after=side(change.after),
    )
