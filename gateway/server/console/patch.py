"""A diff and its summary, laid out file by file. No I/O."""

from collections import defaultdict
from dataclasses import dataclass

from markupsafe import Markup

from gateway.core.effects import FEW, ChangeSummary, FileSummary
from gateway.core.patches import classified, split_patch
from gateway.server.console.text import coloured_lines

_MAX_FILES = 5000
# What a brief diff shows of each file, inside the queue and the timeline.
_BRIEF_LINES = 80
_BRIEF_CHARACTERS = 8000
# A diff with more than this in all does not fit on a screen or two.
_SHORT_LINES = 80


@dataclass(frozen=True, slots=True)
class FileView:
    summary: FileSummary
    html: Markup
    lines: int
    cut: bool


@dataclass(frozen=True, slots=True)
class PatchView:
    # Its lists hold what the page lists.
    summary: ChangeSummary
    files: list[FileView]
    # Being brief has left something out.
    cut: bool

    @property
    def long(self) -> bool:
        return sum(each.lines for each in self.files) > _SHORT_LINES


def lay_out_patch(diff: str, summary: ChangeSummary, *, brief: bool) -> PatchView:
    sections: defaultdict[str, str] = defaultdict(str)
    # A file that became a link has two sections.
    for each in split_patch(diff)[1]:
        sections[each.path] += each.text
    listed = summary.first(FEW if brief else _MAX_FILES)
    files = [_file(each, sections[each.path], brief) for each in listed.files]
    return PatchView(listed, files, brief and (listed != summary or any(f.cut for f in files)))


def _file(file: FileSummary, section: str, brief: bool) -> FileView:
    """The summary says all that a section's header does, and why a file is not printed."""
    text = section if file.in_diff else ""
    head = "\n".join(text[:_BRIEF_CHARACTERS].split("\n")[:_BRIEF_LINES]) if brief else text
    lines = [(kind, line) for kind, line in classified(head) if kind != "header"]
    return FileView(file, coloured_lines(lines), len(lines), cut=head != text)
