"""Which changes to a kept workspace's scratch folders are left out, since none may ask. No I/O."""

from collections.abc import Iterator, Mapping, Sequence

from gateway.core.boundary import dependency_folder_of
from gateway.core.changes import FileChange, Snapshot
from gateway.core.sessions import WORKSPACE_ROOT
from gateway.policy.change_facts import is_folder, is_link, supplied_by
from gateway.policy.compiled_paths import CompiledPaths
from gateway.policy.obeyed_files import OBEYED_PIECES
from gateway.policy.path_sets import PathSet, ancestors, containing, runs

_PATHS_PER_RUN = 10_000
# Only a rule about every file matches it.
_ANY_FILE = f"{WORKSPACE_ROOT}/\0"


def scratch_names(snapshot: Snapshot) -> dict[str, list[str]]:
    """The changed paths that each name stands for: its own, and those to which links lead it."""
    names = {change.path: [change.path] for change in snapshot.scratch}
    for path, aliases in snapshot.scratch_aliases.items():
        for alias in aliases:
            names.setdefault(alias, []).append(path)
    return names


def objected_to(
    snapshot: Snapshot, names: Mapping[str, Sequence[str]], rules: CompiledPaths
) -> set[str]:
    """The paths that the settings or a guard would deny or ask about, under any name."""
    links = {change.path for change in snapshot.scratch if is_link(change)}
    folders = {change.path for change in snapshot.scratch if is_folder(change)}
    pairs = [(name, path) for name, paths in names.items() for path in paths]
    pairs += [
        (each, path) for name, path in pairs if path in links for each in supplied_by(name, rules)
    ]
    asks = rules.edit_asked.patterns
    # Asking about every edit must not cost a workspace its installs.
    blanket = PathSet(tuple(each for each in asks if each.matches(_ANY_FILE)))
    particular = PathSet(tuple(each for each in asks if not each.matches(_ANY_FILE)))
    found: set[str] = set()
    for run in runs(pairs, _PATHS_PER_RUN):
        ruled = _ruled([name for name, _ in run], rules, blanket, particular)
        obeyed = set(_obeyed([name for name, path in run if path not in folders], rules))
        found.update(path for name, path in run if name in ruled or name in obeyed)
    return found


def _ruled(
    names: Sequence[str], rules: CompiledPaths, blanket: PathSet, particular: PathSet
) -> set[str]:
    found = rules.edit_denied.covering(names) | rules.read_denied.covering(names)
    found |= particular.covering(names)
    found.update(name for name in blanket.matching(names) if not dependency_folder_of(f"{name}/"))
    found.update(filter(rules.guard("protected"), names))
    return found.union(filter(rules.guard("in_repository"), containing(names, [".git"])))


def _obeyed(names: Sequence[str], rules: CompiledPaths) -> Iterator[str]:
    """Packages ship their authors' editor settings, which no tool reads from there."""
    obeyed, instructions = rules.guard("obeyed"), rules.guard("instructions")
    for name in containing(names, OBEYED_PIECES):
        if obeyed(dependency_folder_of(name) or name) and not instructions(name):
            yield name


def without(scratch: Sequence[FileChange], refused: set[str]) -> list[FileChange]:
    """Leaves a set that can be applied: what is kept has its folders, and what stays has too."""
    if not refused:
        return list(scratch)
    in_the_way = {
        each.path
        for each in scratch
        if each.path in refused and each.before and not is_folder(each)
    }
    staying = {
        folder
        for each in scratch
        if each.path in refused and each.before
        for folder in ancestors(each.path)
    }
    kept = {
        each.path
        for each in scratch
        if each.path not in refused
        and in_the_way.isdisjoint(ancestors(each.path))
        and (each.path not in staying or (each.after and each.after.kind == "folder"))
    }
    needed = {
        folder
        for each in scratch
        if each.path in kept and each.after
        for folder in ancestors(each.path)
    }
    return [
        each for each in scratch if each.path in kept or (each.path in needed and not each.before)
    ]
