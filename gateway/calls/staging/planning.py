"""Works out what applying staged work would do to the real bases, as they are now. It blocks."""

from dataclasses import dataclass, replace
from pathlib import Path

from gateway.calls.changes.record import StoredSnapshot
from gateway.core.changes import Bases, ChangeSet, Snapshot, name_is_taken, shown
from gateway.core.sessions import WORKSPACE_ROOT
from gateway.core.text import visible
from gateway.sandboxes.git.places import outermost
from gateway.sandboxes.stages.origins import Origins
from gateway.sessions.changes.apply import BaseWriter
from gateway.sessions.changes.merging.branches import Brancher, Branches
from gateway.sessions.changes.merging.files import MergedFiles, merge_files

_MOST_LEFT_OUT = 50


@dataclass(frozen=True, slots=True)
class Plan:
    snapshot: Snapshot
    merged: list[str]
    # Paths, each with the reason if that is not that both sides changed it.
    conflicts: dict[str, str | None]
    left_out: tuple[str, ...]


def real_bases(part: StoredSnapshot, origins: Origins) -> Bases:
    """An additional directory counts only while it is the one that was cloned."""
    return {
        top: folder
        for top, folder in origins.bases.items()
        if top == WORKSPACE_ROOT
        or Path(part.other_bases.get(top, "")).name == origins.stages[top].name
    }


def plan_for(
    part: StoredSnapshot, origins: Origins, brancher: Brancher, writer: BaseWriter, undo_bytes: int
) -> Plan:
    """Raises NotApplied."""
    bases, staged = brancher.bases, part.changes
    reachable = tuple(f"{top}/" for top in bases)
    files = [each for each in staged.files if each.path.startswith(reachable)]
    repositories = [each for each in staged.repositories if each.git_folder.startswith(reachable)]
    merged, branches = MergedFiles(), Branches()
    if bases:
        with writer.reading(bases) as tree:
            merged = merge_files(files, tree, brancher.contents, origins.hidden)
            branches = brancher.plan(repositories)
    conflicts: dict[str, str | None] = dict.fromkeys(merged.conflicts)
    conflicts |= {path: name_is_taken(_text(path)) for path in merged.collisions}
    for folder, why in branches.conflicts.items():
        conflicts[outermost(folder)] = f"The commits in {_text(folder)} cannot be applied: {why}."
    changed = [*(each.path for each in staged.files), *(e.git_folder for e in staged.repositories)]
    for top in {WORKSPACE_ROOT, *part.other_bases} - bases.keys():
        if any(path.startswith(f"{top}/") for path in changed):
            conflicts[top] = f"{visible(top)} is missing, has moved or is no longer allowed."
    replaced = sum(each.before.size for each in merged.changes if each.before)
    changes = ChangeSet("", tuple(merged.changes), tuple(branches.changes), replaced <= undo_bytes)
    aliases = {
        path: tuple(sorted({*part.aliases.get(path, ()), *origins.aliases.get(path, ())}))
        for path in {*part.aliases, *origins.aliases}
    }
    snapshot = Snapshot(
        changes,
        bases,
        checked_out=frozenset(part.checked_out).difference(merged.merged),
        aliases=aliases,
        concerns=part.concerns,
    )
    left_out = branches.left_out
    if (more := len(left_out) - _MOST_LEFT_OUT) > 0:
        left_out[_MOST_LEFT_OUT:] = [f"There are {more:,} more of these."]
    return Plan(snapshot, merged.merged, conflicts, tuple(left_out))


def as_staged(part: StoredSnapshot, plan: Plan) -> Snapshot:
    """The session's own changes to files, and what applying would do in git."""
    changes = replace(plan.snapshot.changes, files=part.changes.files)
    return replace(plan.snapshot, changes=changes, checked_out=frozenset(part.checked_out))


def _text(path: str) -> str:
    return visible(shown(path))
