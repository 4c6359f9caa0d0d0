"""A diff, laid out file by file. No I/O."""

from dataclasses import dataclass

from markupsafe import Markup

from gateway.core.patches import FilePatch, classified, quoted, split_patch
from gateway.server.console.text import coloured_lines

# What a brief diff shows, inside the timeline.
_BRIEF_FILES = 20
_BRIEF_LINES = 80
_BRIEF_CHARACTERS = 8000
# Header lines that say more than the file's title does.
_TELLING = ("old mode", "new mode", "Binary files")


@dataclass(frozen=True, slots=True)
class FileView:
    title: str
    tags: list[str]
    added: int
    removed: int
    html: Markup
    cut: bool


@dataclass(frozen=True, slots=True)
class PatchView:
    notes: Markup
    files: list[FileView]
    cut: bool


def lay_out_patch(diff: str, *, brief: bool) -> PatchView:
    notes, files = split_patch(diff)
    views = [_file(each, brief) for each in files[: _BRIEF_FILES if brief else None]]
    head = _head(notes, brief)
    cut = head != notes or len(views) < len(files) or any(each.cut for each in views)
    return PatchView(coloured_lines(classified(head)), views, cut)


def _file(file: FilePatch, brief: bool) -> FileView:
    header = file.text.partition("\n@@ ")[0]
    tags = {
        "new": "\nnew file mode " in header,
        "deleted": "\ndeleted file mode " in header,
        "renamed": file.old_path != file.path,
        "executable": "\nnew file mode 100755" in header,
        "link": any(line.endswith(" 120000") for line in header.split("\n")[1:2]),
    }
    head = _head(file.text, brief)
    lines = (
        (kind, line)
        for kind, line in classified(head)
        if kind != "header" or line.startswith(_TELLING)
    )
    return FileView(
        " → ".join(map(quoted, dict.fromkeys((file.old_path, file.path)))),
        [tag for tag, holds in tags.items() if holds],
        *file.counts(),
        html=coloured_lines(lines),
        cut=head != file.text,
    )


def _head(text: str, brief: bool) -> str:
    return "\n".join(text[:_BRIEF_CHARACTERS].split("\n")[:_BRIEF_LINES]) if brief else text
