"""Keeps the paths that a model chooses from leading a user's hook to any file of the host.

A formatter that is handed a file of the project loads the project's plugins, and a scanner that is
handed a key prints it. Does a little blocking I/O.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.core.sessions import WORKSPACE_ROOT
from gateway.core.values import JsonObject

# Nothing can be found or made below it.
_NOWHERE = "/dev/null"
_PATH_FIELDS = ("cwd", "file_path", "path", "filePath", "notebook_path", "workdir", "cd")
_PATCHED_PATH = re.compile(r"^([ \t]*\*\*\* (?:\w+ File|Move to): *+)(.*\S)", re.MULTILINE)
_QUOTES = "'\"\\\\"
# As in Linux.
_MAX_LINKS = 40


@dataclass(frozen=True, slots=True)
class Blindfold:
    # Each folder as it is named, and with its links resolved.
    project: tuple[str, ...]
    # Those that some sandbox can change, the project included.
    folders: tuple[str, ...]

    @classmethod
    def of(cls, project: Path | None, writable: Sequence[Path]) -> "Blindfold":
        own = _spellings([project] if project else [])
        return cls(own, (*own, *_spellings(writable)))

    @property
    def project_dir(self) -> str:
        """What the hook is told is the project. A dev container really has a /workspace."""
        return _NOWHERE + WORKSPACE_ROOT if os.path.lexists(WORKSPACE_ROOT) else WORKSPACE_ROOT

    def hides(self, path: str) -> bool:
        """Whether an agent can change what the path holds, or where it leads."""
        return any(_below(step, self.folders) is not None for step, _ in _route(path))

    def in_project(self, path: str) -> str | None:
        """The rest of the path, such as `/src/a.py`, if it leads into the project."""
        wholes = (os.path.normpath("/".join((step, *rest))) for step, rest in _route(path))
        found = (_below("/" + whole.lstrip("/"), self.project) for whole in wholes)
        return next((below for below in found if below is not None), None)

    def is_named_in(self, text: str) -> bool:
        return bool(_naming(text, self.project))

    def without_folders(self, value: str) -> str:
        """A list such as PATH, without its hidden entries."""
        entries = value.split(os.pathsep)
        return os.pathsep.join(e for e in entries if not (e.startswith("/") and self.hides(e)))

    def environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        kept = {name: self.without_folders(value) for name, value in variables.items()}
        return {
            name: value
            for name, value in kept.items()
            if (value or not variables[name]) and not _naming(value, self.folders)
        }

    def payload(self, payload: JsonObject) -> JsonObject:
        cwd = payload["cwd"]
        shown = self._fields(payload, cwd)
        if "tool_input" in payload:
            fields = shown["tool_input"] = self._fields(payload["tool_input"], cwd)
            if payload["tool_name"] == "apply_patch":
                folder = os.path.join(cwd, payload["tool_input"].get("workdir", ""))
                fields["input"] = _PATCHED_PATH.sub(
                    lambda line: line[1] + self._shown(line[2], folder), fields["input"]
                )
            elif found := _naming(fields.get("command"), self.project):
                fields["command"] = found.re.sub(self.project_dir, found.string)
        return shown

    def restored(self, answer: str, given: JsonObject, shown: JsonObject) -> str:
        """A hook's JSON, with the paths of a rewritten input spelt as in the `given` one."""
        command = str(given.get("command"))
        stand_in = re.compile(rf"{re.escape(self.project_dir)}(?![\w.-])")
        # Where the command has both spellings, they can no longer be told apart.
        if (named := _naming(command, self.project)) and stand_in.search(named.re.sub("", command)):
            named = None

        def restore(fields: JsonObject) -> JsonObject:
            kept = {key: given[key] for key in given if key in fields and fields[key] == shown[key]}
            if named and isinstance(rewritten := fields.get("command"), str):
                fields["command"] = stand_in.sub(lambda _: named[0], rewritten)
            return fields | kept

        if given != shown:
            with suppress(ValueError, RecursionError):  # Reading the answer names the mistake.
                return json.dumps(json.loads(answer.removeprefix("\ufeff"), object_hook=restore))
        return answer

    def _fields(self, fields: JsonObject, cwd: str) -> JsonObject:
        paths = (key for key in _PATH_FIELDS if isinstance(fields.get(key), str))
        return fields | {key: self._shown(fields[key], cwd) for key in paths}

    def _shown(self, path: str, cwd: str) -> str:
        # Many hooks hand a path to `xargs`, which splits it at spaces and drops its quotes.
        words = re.sub(f"[{_QUOTES}]", "", path).split()
        if all(map(_leads_nowhere, words)):
            return path
        path = "/" + os.path.normpath(os.path.join(cwd, path)).lstrip("/")
        first, *others = re.sub(f"[{_QUOTES}]", "", path).split()
        below = _below(path, (*self.project, WORKSPACE_ROOT))
        path = _NOWHERE + path if below is None else self.project_dir + below
        if ".." in first.split("/") or not all(map(_leads_nowhere, others)):
            return re.sub(rf"[\s{_QUOTES}]", "_", path)
        return path


def _leads_nowhere(word: str) -> bool:
    """Whether it can name nothing of the host's for a program that starts in `/`."""
    names = word.removeprefix("/").split("/")
    special = re.search(r"^-.|^~|[*?\[{$]", names[0]) or ".." in names
    return not special and not os.path.lexists(f"/{names[0]}")


def _naming(text: object, folders: Sequence[str]) -> re.Match[str] | None:
    names = "|".join(map(re.escape, folders))
    return re.search(rf"(?:{names})(?![\w.-])", text) if names and isinstance(text, str) else None


def _spellings(folders: Sequence[Path]) -> tuple[str, ...]:
    named = (spelling for each in folders for spelling in (str(each), os.path.realpath(each)))
    return tuple(dict.fromkeys(named))


def _route(path: str) -> Iterator[tuple[str, list[str]]]:
    """Each place that opening the path passes through, with the names that are still to come.

    Where it ends is not enough: an agent can replace a link on the way after it was resolved.
    """
    step, rest, links = "/", path.split("/"), 0
    while rest:
        step = os.path.normpath(os.path.join(step, rest.pop(0)))
        yield step, rest
        if links < _MAX_LINKS and os.path.islink(step):
            with suppress(OSError):
                target = os.readlink(step)
                step = "/" if target.startswith("/") else os.path.dirname(step)
                rest, links = target.split("/") + rest, links + 1


def _below(path: str, folders: Sequence[str]) -> str | None:
    for folder in folders:
        if f"{path}/".startswith(f"{folder.rstrip('/')}/"):
            return path[len(folder.rstrip("/")) :]
    return None
