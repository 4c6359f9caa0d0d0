"""The net change of several sets. No I/O."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gateway.calls.changes.record import ChangeRecord, SetState, StoredSnapshot
from gateway.core.changes import ChangeSet, FileChange
from gateway.core.repositories import ConfigChange, RefChange, RepositoryChange
from gateway.sessions.changes.git import combined


@dataclass(frozen=True, slots=True)
class Net:
    stored: StoredSnapshot
    # Paths that someone else changed between two of the sets. Reverting would lose that work.
    interleaved_paths: frozenset[str]
    # The same for refs, by the git folder of their repository.
    interleaved_refs: dict[str, list[str]]


def net_of(sets: Sequence[StoredSnapshot], set_id: str) -> Net:
    """`sets` is in the order in which they landed."""
    runs: defaultdict[str, list[FileChange]] = defaultdict(list)
    for change in (change for each in sets for change in each.changes.files):
        run = runs[change.path]
        if run and run[-1].after == change.before:
            change = replace(run.pop(), after=change.after)
        if change.before != change.after:
            run.append(change)
    files = (FileChange(path, run[0].before, run[-1].after) for path, run in runs.items() if run)
    repositories = _not_taken_back([each for one in sets for each in one.changes.repositories])
    changes = ChangeSet(
        set_id,
        tuple(sorted((each for each in files if each.before != each.after), key=lambda f: f.path)),
        combined(repositories),
        all(each.changes.undoable for each in sets),
    )
    aliases: dict[str, tuple[str, ...]] = {}
    for path, names in (pair for each in sets for pair in each.aliases.items()):
        aliases[path] = tuple(dict.fromkeys((*aliases.get(path, ()), *names)))
    stored = StoredSnapshot(
        changes,
        {at: folder for each in sets for at, folder in each.other_bases.items()},
        tuple({path for each in sets for path in each.over_hidden}),
        aliases=aliases,
        concerns=tuple(dict.fromkeys(concern for each in sets for concern in each.concerns)),
    )
    interleaved = frozenset(path for path, run in runs.items() if len(run) > 1)
    return Net(stored, interleaved, _interleaved_refs(repositories))


def marks_for(reverted: Sequence[ChangeRecord]) -> dict[str, SetState]:
    """Each set's state once these are reverted. Reverting an undo brings back what it undid."""
    marks: dict[str, SetState] = {}
    for record in reversed(reverted):
        marks[record.id] = "undone"
        for set_id, mark in (record.marks or {}).items():
            marks[set_id] = "applied" if mark == "undone" else "undone"
    return marks


def _not_taken_back(repositories: Sequence[RepositoryChange]) -> list[RepositoryChange]:
    stacks: defaultdict[str, list[RepositoryChange]] = defaultdict(list)
    for change in repositories:
        stack = stacks[change.git_folder]
        if stack and stack[-1].inverse() == change:
            stack.pop()
        else:
            stack.append(change)
    return [change for stack in stacks.values() for change in stack]


def _interleaved_refs(repositories: Sequence[RepositoryChange]) -> dict[str, list[str]]:
    """Config keys count too, and so do the refs that a change rests on without moving them."""
    left_at: defaultdict[str, dict[str, object]] = defaultdict(dict)
    found: dict[str, list[str]] = {}
    for change in repositories:
        if change.fate == "created":
            left_at.pop(change.git_folder, None)
        values = left_at[change.git_folder]
        steps: Sequence[RefChange | ConfigChange] = (*change.premises, *change.refs, *change.config)
        for step in steps:
            if values.get(step.name, step.old) != step.old:
                found.setdefault(change.git_folder, []).append(step.name)
        values.update((step.name, step.new) for step in steps)
    return found
