"""The state that an approver was shown. If it changes before they answer, nothing runs."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from gateway.core.values import Frozen

FileKind = Literal["missing", "file", "folder", "link", "other"]
# Most destructive first. `overwrite` affects everything in a folder. `name` is any other word of a
# command that may be a path, such as the script that it runs.
FileUse = Literal["remove", "overwrite", "write", "read", "name", "append"]


class FileState(Frozen):
    kind: FileKind
    # A file's size in bytes, or the number of files in a folder that is removed or overwritten.
    size: int = 0
    digest: str = ""


class NamedFile(Frozen):
    path: str
    leads_to: str
    use: FileUse
    state: FileState


class Binding(Frozen):
    variables: Mapping[str, str | None] = Field({}, description="None means unset.")
    # Digests of the values, since an approver may not be allowed to read the operator's settings.
    settings_variables: Mapping[str, str] = {}
    # The names of other exported variables, which this command does not seem to use.
    other_variables: tuple[str, ...] = ()
    files: tuple[NamedFile, ...] = ()
    # The call also acts on paths that are not known until it runs.
    partial: bool = False

    def change_since(self, then: "Binding") -> str | None:
        """The first difference, in words for the model."""
        # The session's own variables cannot differ: the call runs with those that were shown.
        for name in sorted(self.settings_variables.keys() | then.settings_variables.keys()):
            if self.settings_variables.get(name) != then.settings_variables.get(name):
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
