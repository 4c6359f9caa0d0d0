"""Finds plain folders that a change would turn into repositories with programs to run. It blocks.

Git takes any folder with `HEAD`, `objects` and `refs` for a repository, whatever its name, and
obeys its config and hooks once the user runs git there or pushes to it.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gateway.core.changes import Bases, FileChange
from gateway.sandboxes.git.config import parse_config
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.places import spot_of
from gateway.sandboxes.sync.git.config_rules import may_leave
from gateway.sandboxes.sync.git.findings import quoted
from gateway.store.contents import Contents

# Case is ignored, as some file systems ignore it.
# A path may match twice, since the folder may itself be named `hooks`.
_PART = re.compile(r"(?i)/(?=(head|objects|refs|config|commondir|hooks(?:/[^/]+(?<!\.sample))?)\Z)")
_MAX_CONFIG_BYTES = 1 << 20


def embedded_repositories(
    files: Sequence[FileChange], bases: Bases, contents: Contents
) -> Iterator[str]:
    """A concern for each."""
    changed: dict[str, dict[str, list[FileChange]]] = {}
    for file in files:
        for part in _PART.finditer(file.path):
            names = changed.setdefault(file.path[: part.start()], {})
            names.setdefault(part[1].lower(), []).append(file)
    for folder, parts in changed.items():
        is_in_a_base = any(f"{folder}/".startswith(f"{top}/") for top in bases)
        if is_in_a_base and _Folder(folder, parts, bases, contents).runs_programs():
            yield (
                f"Git would take {quoted(folder)} for a repository, and its config or hooks could "
                "run programs on the user's machine."
            )


class _Folder:
    """As it will be once `parts` have changed."""

    def __init__(
        self, path: str, parts: dict[str, list[FileChange]], bases: Bases, contents: Contents
    ) -> None:
        self._spot, self._parts, self._contents = spot_of(bases, path), parts, contents

    def runs_programs(self) -> bool:
        if not self._has("HEAD"):
            return False
        if self._has("commondir"):
            return True
        is_repository = self._has("objects") and self._has("refs")
        return is_repository and (self._has_hooks() or not self._config_is_harmless())

    def _has(self, name: str) -> bool:
        if changes := self._parts.get(name.lower()):
            if any(change.after for change in changes):
                return True
            if any(change.path.endswith(f"/{name}") for change in changes):
                return False
        return (self._spot / name).status() is not None

    def _has_hooks(self) -> bool:
        hooks = self._spot / "hooks"
        names = {*self._parts, *(f"hooks/{name}" for name in hooks.listing())}
        afters = [change.after for change in self._parts.get("hooks", ()) if change.after]
        is_link = hooks.status() and not hooks.is_folder()
        return bool(is_link or any(after.kind != "folder" for after in afters)) or any(
            name.startswith("hooks/") and not name.endswith(".sample") and self._has(name)
            for name in names
        )

    def _config_is_harmless(self) -> bool:
        if not self._has("config"):
            return True
        afters = [change.after for change in self._parts.get("config", ()) if change.after]
        if any(after.kind != "file" or after.size > _MAX_CONFIG_BYTES for after in afters):
            return False
        with suppress(Malformed):
            texts: list[bytes | None] = [self._contents.read(after.digest) for after in afters]
            return all(
                text is not None
                and all(
                    key == "core.bare" or may_leave(key, values, is_new=True)
                    for key, values in parse_config(text).items()
                )
                for text in texts or [(self._spot / "config").read()]
            )
        return False
