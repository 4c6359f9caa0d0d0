"""Which labelled files a call names. It gives the session their labels, and then they enter."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import Literal, NamedTuple

from gateway.core.copies import Copy, Labels
from gateway.core.errors import InvalidInput
from gateway.core.fair_share import checkpoint, compute_if
from gateway.core.globs import MAX_CHARACTERS, name_matches
from gateway.core.sandbox import Sandbox
from gateway.core.sessions import WORKSPACE_ROOT, Workspace
from gateway.core.text import visible
from gateway.core.tools.builtin import TOOLS
from gateway.policy.analysis import Access, CallAnalysis, Effect
from gateway.policy.path_sets import starting_with
from gateway.policy.rego_paths import for_opa
from gateway.policy.resolved_paths import MAX_PATHS, ResolvedPaths, resolve_paths
from gateway.policy.shell import Command, Target
from gateway.policy.shell.mentions import mentioned_paths

# What a call does with the files in a folder: it uses them, it only passes over them, or neither.
_Reach = Literal["uses", "lists", "file_only"]
_LISTERS = ("ls", "find", "tree", "fd", "rg", "tar", "zip", "rsync")
_INLINE_TRIES = 2000
_MAX_GLOBS = 64
_SEARCHERS = ("grep", "egrep", "fgrep", "rg")


class _Name(NamedTuple):
    access: Access
    target: Target
    reach: _Reach
    # A search looks only at the files that match one of these, if there are any.
    globs: tuple[str, ...] = ()
    # Git can also be asked for a file that only its history has.
    by_git: bool = False


@dataclass(frozen=True, slots=True)
class NamedLabels:
    labels: tuple[str, ...] = ()
    # For the model: that the call passes over labelled files.
    notes: tuple[str, ...] = ()
    # One file for each label, for a replay to ask another policy about.
    files: tuple[str, ...] = ()


async def named_labels(
    sandbox: Sandbox, analysis: CallAnalysis, judged: ResolvedPaths, workspace: Workspace
) -> NamedLabels:
    """Raises Unavailable."""
    copy = sandbox.copy
    if copy is None or not (copy.labelled or copy.labelled_in_git):
        return NamedLabels()
    names = [name for part in analysis.parts for name in _names(analysis, part)][:MAX_PATHS]
    if names and analysis.call.tool == "Bash":
        try:
            judged = await _resolved(sandbox, copy, names, workspace)
        except InvalidInput:  # Its globs match too many paths.
            names = [name for name in names if not name.target.glob]
            judged = await _resolved(sandbox, copy, names, workspace)
    files, in_git = copy.labelled, copy.labelled_in_git
    searched = sum(name.reach != "file_only" for name in names)
    is_heavy = len(names) + searched * len(files) > _INLINE_TRIES
    if searched:
        files = dict(files)  # Light work may move to a thread too, while a sync changes them.
    return await compute_if(is_heavy, workspace.tenant, _labels, names, judged, files, in_git)


def _labels(
    names: Sequence[_Name],
    judged: ResolvedPaths,
    files: Mapping[str, Labels],
    in_git: Mapping[str, Labels],
) -> NamedLabels:
    ordered = sorted(files) if any(name.reach != "file_only" for name in names) else []
    given: dict[str, str] = {}
    passed: set[str] = set()
    for name in dict.fromkeys(names):
        for path in set(chain(*judged.spellings(name.access, name.target))):
            own = (*files.get(path, ()), *(in_git.get(path, ()) if name.by_git else ()))
            given |= dict.fromkeys(own, path)
            if name.reach == "file_only":
                continue
            below = starting_with(f"{path.rstrip('/')}/", ordered)
            inside = list(filter(_matcher(name.globs), below)) if below else []
            # Agents search the whole workspace all the time, and do not mean these files by it.
            if name.reach == "uses" and not _within(WORKSPACE_ROOT, path):
                given |= {label: each for each in inside for label in files[each]}
            else:
                passed.update(inside)
    left_out = {path: rest for path in passed if (rest := files[path].difference(given))}
    notes = (_left_out(left_out),) if left_out else ()
    return NamedLabels(
        tuple(sorted(given)), notes, tuple(sorted(set(map(for_opa, given.values()))))
    )


def paths_named(analysis: CallAnalysis, judged: ResolvedPaths) -> list[str]:
    """With no sandbox to say which are files. `folder/` stands for what the call uses in it."""
    found: dict[str, None] = {}
    names = (name for part in analysis.parts for name in _names(analysis, part))
    for name in islice((each for each in names if each.reach != "lists"), MAX_PATHS):
        for path in chain(*judged.spellings(name.access, name.target)):
            if not _within(WORKSPACE_ROOT, path):
                found |= dict.fromkeys((path, f"{path}/") if name.reach == "uses" else (path,))
    return list(found)


async def _resolved(
    sandbox: Sandbox, copy: Copy, names: Sequence[_Name], workspace: Workspace
) -> ResolvedPaths:
    uses = list(dict.fromkeys((name.access, name.target) for name in names))
    return await resolve_paths(
        sandbox, uses, copy.labelled, workspace.host_path, tenant=workspace.tenant
    )


def _names(analysis: CallAnalysis, part: Effect) -> Iterator[_Name]:
    if part.command:
        yield from _of_command(part.command, part)
        return
    spec, given = TOOLS.get(analysis.call.tool), analysis.call.input
    searches = spec is not None and spec.searches == "contents"
    if spec and spec.searches and not searches:
        return  # It lists these files without opening them.
    globs = re.findall(r"(?:\{[^}]*\}|[^\s,])+", given.get("glob", "")) if searches else []
    globs += [f"*.{given['type']}"] if searches and "type" in given else []
    for access, target in part.paths:
        yield _Name(access, target, "uses" if searches else "file_only", tuple(globs))


def _of_command(command: Command, part: Effect) -> Iterator[_Name]:
    """Any word may be a file, but only some programs are known to use all of a folder."""
    by_git, globs = command.program == "git", tuple(_searched_globs(command))
    for access, target in part.paths:
        reach: _Reach = "file_only" if access == "write" or by_git else "uses"
        yield _Name(access, target, reach, globs, by_git)
    lists = command.program in _LISTERS
    for target in mentioned_paths(command):
        yield _Name("read", target, "lists" if lists else "file_only", globs, by_git)
    recursive = any(re.fullmatch(r"-(?=.*[rR])[a-zA-Z]++", word) for word in command.argv)
    if command.program in _SEARCHERS and not command.reads and (recursive or lists):
        for folder in filter(None, command.directories):
            yield _Name("read", Target(folder), "lists", globs)


def _searched_globs(command: Command) -> Iterator[str]:
    for before, word in pairwise(command.argv) if command.program in _SEARCHERS else ():
        flag, _, value = word.partition("=") if word.startswith("--") else (before, "", word)
        if value and flag in ("--include", "--glob", "-g"):
            yield value
        elif value and flag in ("--type", "-t"):
            yield f"*.{value}"


def _matcher(globs: Sequence[str]) -> Callable[[str], bool]:
    """By the name alone. A wrong answer only labels the session early, or keeps a file out."""
    wanted = [each.rpartition("/")[2] for each in globs if not each.startswith("!")]
    short = sum(map(len, wanted)) <= MAX_CHARACTERS
    choices = [each for glob in wanted for each in _choices(glob)] if short else []

    def matches(path: str) -> bool:
        checkpoint()
        if not 0 < len(choices) <= _MAX_GLOBS:
            return True
        return any(name_matches(posixpath.basename(path), each) for each in choices)

    return matches


def _choices(glob: str) -> list[str]:
    found = re.fullmatch(r"([^{]*)\{([^}]*)\}(.*)", glob)
    return [f"{found[1]}{each}{found[3]}" for each in found[2].split(",")] if found else [glob]


def _within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _left_out(files: Mapping[str, Labels]) -> str:
    labels = visible(", ".join(sorted(frozenset[str]().union(*files.values()))))
    some, them = ("1 file", "it") if len(files) == 1 else (f"{len(files):,} files", "them")
    return (
        f"This leaves out {some}, since reading {them} gives the session a label ({labels}) that "
        f"may limit what it can do. Glob lists {them}. Such a file enters the sandbox when a call "
        "names it."
    )
