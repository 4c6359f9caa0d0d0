"""A call's `effects`, summed up from those of its change sets. No I/O."""

from collections.abc import Sequence

from gateway.core.changes import ChangeKind
from gateway.core.effects import MAX_LISTED_CHANGES, Change, Effects, EffectsState, MovedRef

# The call takes the first state that any of its sets has, and lists the sets in these states.
_LISTED: dict[EffectsState, tuple[EffectsState, ...]] = {
    "pending": ("applied", "staged", "pending"),
    "staged": ("applied", "staged"),
    "applied": ("applied",),
    "undone": ("undone",),
    "discarded": ("discarded",),
}


def summed(sets: Sequence[Effects]) -> Effects | None:
    """`sets` is oldest first. Past the listed paths, one that two sets changed counts twice."""
    states = {each.state for each in sets}
    state = next((each for each in _LISTED if each in states), None)
    if state is None:
        return None
    kinds: dict[str, ChangeKind] = {}
    refs: dict[tuple[str | None, str], MovedRef] = {}
    unlisted = 0
    for effects in (each for each in sets if each.state in _LISTED[state]):
        unlisted += effects.count - len(effects.changes)
        for change in effects.changes:
            if kind := _followed_by(kinds.pop(change.path, None), change.kind):
                kinds[change.path] = kind
        for ref in effects.refs:
            first = refs.get((ref.repository, ref.name), ref)
            refs[ref.repository, ref.name] = ref.model_copy(update={"old": first.old})
    paths = sorted(kinds)[:MAX_LISTED_CHANGES]
    return Effects(
        state=state,
        count=len(kinds) + unlisted,
        changes=tuple(Change(path=path, kind=kinds[path]) for path in paths),
        refs=tuple(ref for ref in refs.values() if ref.old != ref.new),
    )


def _followed_by(first: ChangeKind | None, then: ChangeKind) -> ChangeKind | None:
    if first == "added":
        return None if then == "deleted" else "added"
    return "modified" if (first, then) == ("deleted", "added") else then
