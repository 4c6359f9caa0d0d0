"""Nets several changes to repositories into what they did together. No I/O."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from gateway.core.repositories import ConfigChange, Fate, PartChange, RefChange, RepositoryChange

_Named = TypeVar("_Named", RefChange, PartChange, ConfigChange)
_GONE = ("removed", "set_aside")


def combined(changes: Iterable[RepositoryChange]) -> tuple[RepositoryChange, ...]:
    """`changes` are oldest first. A folder has two if one repository took another's place."""
    lives: dict[str, list[RepositoryChange]] = {}
    for change in changes:
        earlier = lives.setdefault(change.git_folder, [])
        if earlier and _continues(earlier[-1], change):
            first = earlier.pop()
            if first.fate in ("created", "restored") and change.fate in _GONE:
                _forget_inside(lives, change.git_folder)
                continue
            change = _joined(first, change)
        earlier.append(change)
    return tuple(change for each in lives.values() for change in each if change)


def _continues(first: RepositoryChange, second: RepositoryChange) -> bool:
    if first.fate == "set_aside":
        return second.fate == "restored" and second.aside == first.aside
    return first.fate != "removed" or second.fate == "created"


def _forget_inside(lives: dict[str, list[RepositoryChange]], git_folder: str) -> None:
    """The submodules and worktrees of a repository that came and went did so with it."""
    for folder, changes in lives.items():
        if folder.startswith(f"{git_folder}/") and changes and changes[-1].fate == "created":
            changes.pop()


def _joined(first: RepositoryChange, second: RepositoryChange) -> RepositoryChange:
    fate: Fate = (
        second.fate if first.fate == "kept" else "kept" if first.fate in _GONE else first.fate
    )
    refs = _net((*first.premises, *first.refs, *second.premises, *second.refs))
    premises = {ref.name for ref in (*first.premises, *second.premises)} | {"HEAD"}
    return replace(
        second,
        refs=tuple(ref for ref in refs if ref.old != ref.new),
        premises=tuple(ref for ref in refs if ref.old == ref.new and ref.name in premises),
        state=tuple(part for part in _net(first.state + second.state) if part.old != part.new),
        index=_chained(first.index, second.index),
        reflogs=_chained(first.reflogs, second.reflogs),
        config=tuple(key for key in _net(first.config + second.config) if key.old != key.new),
        objects=tuple(dict.fromkeys(first.objects + second.objects)),
        old_checkout=first.old_checkout,
        fate=fate,
        aside=None if fate == "kept" else second.aside or first.aside,
    )


def _net(changes: tuple[_Named, ...]) -> list[_Named]:
    found: dict[str, _Named] = {}
    for change in changes:
        first = found.get(change.name, change)
        found[change.name] = replace(change, old=first.old)
        if isinstance(first, ConfigChange) and isinstance(change, ConfigChange):
            found[change.name] = replace(change, old=first.old, old_in_full=first.old_in_full)
    return list(found.values())


def _chained(
    first: tuple[PartChange, ...], second: tuple[PartChange, ...]
) -> tuple[PartChange, ...]:
    """A step and its undo cancel out."""
    steps = list(first)
    for step in second:
        latest = next((at for at in reversed(range(len(steps))) if steps[at].name == step.name), -1)
        if latest >= 0 and steps[latest] == PartChange(step.name, step.new, step.old):
            del steps[latest]
        else:
            steps.append(step)
    return tuple(steps)
