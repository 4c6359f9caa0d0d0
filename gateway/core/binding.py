"""The state that an approval is given for. If it changes before the answer, nothing runs."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from gateway.core.values import Frozen

FileKind = Literal["missing", "file", "folder", "link", "other"]
# `name` is any other word of a command that may be a path, such as the script that it runs.
FileUse = Literal["remove", "write", "read", "name"]


class FileState(Frozen):
    kind: FileKind
    # A file's bytes, or the files in a folder that is to be removed.
    size: int = 0
    digest: str = ""


class NamedFile(Frozen):
    path: str
    leads_to: str
    use: FileUse
    state: FileState


class Binding(Frozen):
    variables: Mapping[str, str | None] = Field({}, description="None means unset.")
    # Exported too, and not seen to matter to this command.
    other_variables: tuple[str, ...] = ()
    files: tuple[NamedFile, ...] = ()

    def change_since(self, then: "Binding") -> str | None:
        """The first difference, in words for the model."""
        for name in sorted(self.variables.keys() | then.variables.keys()):
            if self.variables.get(name) != then.variables.get(name):
                return f"${name} changed"
        was, today = ({(f.path, f.use): f for f in each.files} for each in (then, self))
        for place in sorted(was.keys() | today.keys()):
            old, new = was.get(place), today.get(place)
            if old is None or new is None:
                return f"{place[0]} {'appeared' if new else 'was removed'}"
            if old.leads_to != new.leads_to:
                return f"{old.path} led to {old.leads_to} and now leads to {new.leads_to}"
            if old != new:
                return f"{old.path} changed"
        return None
