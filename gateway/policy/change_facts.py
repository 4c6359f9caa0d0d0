"""Picks the paths of a change set that Rego must see, and builds its input. No I/O, no verdicts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gateway.core.changes import ChangeSet, FileChange, Snapshot, shown
from gateway.core.path_pattern import folded
from gateway.core.repositories import RepositoryChange
from gateway.core.sessions import WORKSPACE_ROOT
from gateway.core.values import JsonObject
from gateway.policy.compiled_paths import CompiledPaths
from gateway.policy.input import other_forms
from gateway.policy.obeyed_files import OBEYED_PIECES, reached_through
from gateway.policy.path_sets import containing, runs
from gateway.policy.rego_paths import for_opa

# One regex or join holds the interpreter's lock, so a thread works through short runs.
_PATHS_PER_RUN = 10_000


@dataclass(frozen=True, slots=True)
class Suspect:
    """One name of a changed path, to which the settings or a guard may object."""

    name: str
    path: str
    may_be_denied: bool
    facts: JsonObject


@dataclass(frozen=True, slots=True)
class ChangeFacts:
    listed: Sequence[FileChange]
    # The changed path that each name stands for: its own, and those by which links reach it.
    names: Mapping[str, str]
    # Those that may be denied come first.
    suspects: Sequence[Suspect]


def change_facts(snapshot: Snapshot, rules: CompiledPaths) -> ChangeFacts:
    """A folder that only holds other changes is not judged, since they are."""
    listed = snapshot.changes.listed()
    changes = {change.path: change for change in listed}
    changes |= {each.path: each for each in snapshot.changes.files if each.before and each.after}
    names = {path: path for path in (*changes, *sorted(snapshot.over_hidden))}
    pairs = list(names.items())
    for path in changes.keys() & snapshot.aliases.keys():
        pairs += ((alias, path) for alias in snapshot.aliases[path])
    names = dict(reversed(pairs))
    links = {path for path, change in changes.items() if is_link(change)}
    pairs += [
        (each, path) for name, path in pairs if path in links for each in supplied_by(name, rules)
    ]
    suspects = [
        suspect
        for run in runs(pairs, _PATHS_PER_RUN)
        for suspect in _suspects(run, changes, snapshot, rules)
    ]
    for repository in snapshot.changes.repositories:
        suspects += _denied_in_git(repository, rules)
    suspects.sort(key=lambda each: not each.may_be_denied)
    return ChangeFacts(listed, dict(sorted(names.items())), suspects)


def effects_input(changes: ChangeSet, listed: Sequence[FileChange]) -> JsonObject:
    """`input.effects`, in the shapes of `core/effects.py`."""
    refs = [
        {"name": for_opa(ref.name), "old": ref.old and for_opa(ref.old)}
        | {"new": ref.new and for_opa(ref.new)}
        | ({} if each.worktree == WORKSPACE_ROOT else {"repository": for_opa(shown(each.worktree))})
        for each in changes.repositories
        for ref in each.refs
    ]
    files = [{"path": for_opa(shown(change.path)), "kind": change.kind} for change in listed]
    return {"changes": files, "refs": refs}


def is_folder(change: FileChange) -> bool:
    return all(each is None or each.kind == "folder" for each in (change.before, change.after))


def is_link(change: FileChange) -> bool:
    return any(each and each.kind == "link" for each in (change.before, change.after))


def supplied_by(link: str, rules: CompiledPaths) -> Iterator[str]:
    """A link in a folder's place supplies whatever the rules name inside that folder."""
    spelt = folded if rules.ignores_case else str
    trusted = (path for path in rules.trusted if spelt(path).startswith(f"{spelt(link)}/"))
    named = (
        root
        for each in (rules.edit_denied, rules.edit_asked)
        for form in dict.fromkeys((link, spelt(link)))
        for root in each.roots_inside(form)
    )
    yield from dict.fromkeys((*trusted, *named))
    yield from reached_through(link)


def _denied_in_git(change: RepositoryChange, rules: CompiledPaths) -> list[Suspect]:
    """Only a deny rule judges git's files by name. The guards would stop `git remote add`."""
    names = [each.name for each in change.refs] + [e.name for e in (*change.index, *change.state)]
    names += ["config"] if change.config else []
    # A rule about what is in a folder covers its coming and going too, and its logs.
    names = names if names and change.fate == "kept" else [*names, "HEAD"]
    folders = {change.git_folder, f"{change.worktree}/.git", change.main or change.git_folder}
    for run in runs(names, _PATHS_PER_RUN):
        if denied := rules.edit_denied.matching([f"{at}/{name}" for at in folders for name in run]):
            path = min(denied)
            return [Suspect(path, path, True, _named(path))]
    return []


def _suspects(
    pairs: Sequence[tuple[str, str]],
    changes: Mapping[str, FileChange],
    snapshot: Snapshot,
    rules: CompiledPaths,
) -> Iterator[Suspect]:
    names = [name for name, _ in pairs]
    unreadable = rules.read_denied.covering(names)
    denied = unreadable | rules.edit_denied.matching(names) | snapshot.over_hidden
    denied.update(filter(rules.guard("protected"), names))
    asked = rules.edit_asked.matching(names)
    asked.update(filter(rules.guard("obeyed"), containing(names, OBEYED_PIECES)))
    asked.update(filter(rules.guard("in_repository"), containing(names, [".git"])))
    for name, path in pairs:
        if name in denied or name in asked:
            flags = {
                "unreadable": name in unreadable,
                "over_hidden": name in snapshot.over_hidden,
                "checked_out": path in snapshot.checked_out,
                "folder": path in changes and is_folder(changes[path]),
            }
            facts = _named(name) | {flag: True for flag in flags if flags[flag]}
            yield Suspect(name, path, name in denied, facts)


def _named(path: str) -> JsonObject:
    return {"name": (name := for_opa(path))} | other_forms([name])
