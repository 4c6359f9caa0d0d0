"""What a copy lacks and what cannot change through it, for a session's `boundary`. It blocks."""

from collections.abc import Collection
from dataclasses import dataclass

from gateway.core.text import shorten, visible
from gateway.sandboxes.sync.links import resolve
from gateway.sandboxes.sync.rules import Rules
from gateway.sandboxes.sync.syncer import Syncer
from gateway.sandboxes.trees.scratch_names import in_git_folder

_TRACKED_NAMED = 20


@dataclass(frozen=True, slots=True)
class Reach:
    masked: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    unenforced: tuple[str, ...] = ()


NOT_LOOKED = Reach(
    unenforced=("The workspace's hidden and read-only paths are listed only while it is in use.",)
)


def reach_of(syncer: Syncer, rules: Rules) -> Reach:
    syncer.entering.notice(rules)
    view = syncer.view
    masked = _outermost(syncer.entering.visibility.hidden() - view.mounted)
    guarded = {
        path
        for path, _ in view.entries()
        if (not in_git_folder(path) or path.endswith(("/.git/hooks", "/.git/config")))
        and rules.guards(path)
    }
    # The versions of a labelled file stay out too.
    in_history = set(masked).difference(syncer.labelling.files)
    tracked = sorted(syncer.git.tracked_in_base(in_history)) if in_history else []
    unenforced = [
        f"{visible(shorten(path, 200))} is tracked by git, so `git show` reveals its old versions."
        for path in tracked[:_TRACKED_NAMED]
    ]
    if len(tracked) > _TRACKED_NAMED:
        unenforced.append(f"So are {len(tracked) - _TRACKED_NAMED:,} more hidden paths.")
    targets = syncer.entering.visibility.links.targets
    for link in filter(targets.__contains__, masked):
        base = view.tree_of(link).base
        if resolve(link, view, targets.get) is None:
            named = visible(shorten(link, 200))
            unenforced.append(f"{named} leads out of {base.top}, where its rule does not follow.")
    read_only = sorted(set(_outermost(guarded)).difference(masked))
    return Reach(_as_text(masked), _as_text(read_only), tuple(unenforced))


def _outermost(paths: Collection[str]) -> list[str]:
    return sorted(path for path in paths if path.rpartition("/")[0] not in paths)


def _as_text(paths: list[str]) -> tuple[str, ...]:
    return tuple(path.encode(errors="backslashreplace").decode() for path in paths)
