"""The files that an `apply_patch` call names, and the file tools' calls that each amounts to."""

import posixpath
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from gateway.core.bounded import MB, memoized
from gateway.core.tools.call import ToolCall
from gateway.core.tools.patch_format import ADD, DELETE, Place, Section, parse_patch, places

APPLY_PATCH = "apply_patch"


def _parsed_bytes(sections: object, patch: str) -> int:
    return 2 * sys.getsizeof(patch) + 100 * patch.count("\n")


# Each stage of a call reads its patch again.
sections_of = memoized(8 * MB, _parsed_bytes)(parse_patch)


@dataclass(frozen=True, slots=True)
class PatchedFile:
    place: Place
    old_text: str = ""
    new_text: str = ""
    created: bool = False
    removed: bool = False
    # Its content goes to another path.
    moved: bool = False

    @property
    def path(self) -> str:
        return self.place.path

    @property
    def calls(self) -> tuple[ToolCall, ToolCall]:
        """This change as a Write and as an Edit, the more fitting first. Neither is ever run."""
        file = {"file_path": self.path}
        write = ToolCall(tool="Write", input=file | {"content": self.new_text})
        texts = {"old_string": self.old_text, "new_string": self.new_text}
        edit = ToolCall(tool="Edit", input=file | texts)
        return (write, edit) if self.created else (edit, write)


def folder_after_cd(cwd: str, place: str) -> str:
    """As `cd` does, it drops `a/..` even if `a` is a symlink."""
    return "/" + posixpath.normpath(posixpath.join(cwd, place)).lstrip("/")


def patched_files(call: ToolCall, cwd: str) -> list[PatchedFile]:
    """In the patch's order, with both ends of a move. Empty for any other tool."""
    if call.tool != APPLY_PATCH:
        return []
    folder = folder_after_cd(cwd, call.input.get("workdir", ""))
    sections = sections_of(call.input["input"])
    named = iter(places(sections, folder))
    return [file for each in sections for file in _files(each, named)]


def _files(section: Section, named: Iterator[Place]) -> list[PatchedFile]:
    old = "".join(f"{line}\n" for hunk in section.hunks for line in hunk.old)
    new = "".join(f"{line}\n" for hunk in section.hunks for line in hunk.new)
    if section.move_to is None:
        created, removed = section.kind == ADD, section.kind == DELETE
        return [PatchedFile(next(named), old, new, created=created, removed=removed)]
    return [
        PatchedFile(next(named), old, removed=True, moved=True),
        PatchedFile(next(named), old, new, created=True),
    ]
