"""What the model is told about changes that stay in the sandbox, or cannot land. No I/O."""

from collections.abc import Collection, Iterator, Mapping

from gateway.core.changes import name_is_taken, shown
from gateway.core.text import shorten, visible
from gateway.sandboxes.sync.outbound import Frozen
from gateway.sandboxes.sync.sorting import SILENTLY, SPECIAL, UNREADABLE

JOB_NEEDS_ASKED_FILE = (
    "it was not tried, since a background job is running, and may need a file under an ask rule"
)
FILES_LOST = "Files of the sandbox's copy were lost while it was stopped."
TRIAL_TAKEN_BACK = (
    "A trial was taken back. If a background job changed files or git while it ran, those changes "
    "may have gone too."
)
_NAMED = 5


def not_for_a_trial(
    staying: Mapping[str, str], unseen: str | None, *, with_changes: bool
) -> str | None:
    """A hidden file may stay, unless it belongs with changes that could still be refused."""
    harmless = (SILENTLY, SPECIAL) if with_changes else (SILENTLY, SPECIAL, UNREADABLE)
    path = unseen or min((path for path in staying if staying[path] not in harmless), default=None)
    return path and f"its trial changed {_names([path])}, which would stay in the sandbox unseen"


def notes(staying: Mapping[str, str], frozen: Frozen, set_id: Collection[str]) -> Iterator[str]:
    for reason in sorted(set(filter(None, staying.values()))):
        paths = [path for path, why in staying.items() if why == reason]
        yield f"These last only in this session's sandbox, since {reason}: {_names(paths)}."
    if frozen.not_removed:
        yield (
            "Outside the sandbox, these folders were kept for the hidden files in them: "
            f"{_names(frozen.not_removed)}."
        )
    if set_id:
        yield f"Set-id bits are not saved outside the sandbox: {_names(set_id)}."


def over_labelled(paths: Collection[str]) -> Iterator[str]:
    if paths:
        yield (
            f"The workspace already has {_names(paths)}, kept out of the sandbox because reading "
            "it labels the session. To change such a file, name it in a call: Read it, or give "
            "its path to a command as an argument."
        )


def restored(paths: Collection[str]) -> Iterator[str]:
    if named := [path for path in paths if not path.endswith("/__pycache__")]:
        yield (
            "These are protected, or a rule denies editing them, so their changes in the sandbox "
            f"were undone: {_names(named)}."
        )


def refusal(frozen: Frozen) -> str | None:
    if frozen.impossible:
        return f"The sandbox reported files below a link or a file: {_names(frozen.impossible)}."
    if frozen.colliding:
        return name_is_taken(_names(frozen.colliding))
    if frozen.conflicts:
        return (
            f"Somebody else changed {_names(frozen.conflicts)} meanwhile, and their version was "
            "kept. Read it again, then redo your change."
        )
    if frozen.over_scratch:
        return (
            f"No file or link can replace {_names(frozen.over_scratch)}, since the user has a "
            "dependency or cache folder there. Use another name, or ask them to remove it."
        )
    return None


def never_saved(folders: Collection[str]) -> str:
    return (
        f"Nothing written in these folders reaches the user: {_names(folders)}. Their name, or a "
        "pyvenv.cfg or CACHEDIR.TAG in them, makes them dependency or cache folders, which stay "
        "in the sandbox. Keep source files and results elsewhere."
    )


def made_afresh(cause: str) -> str:
    return f"{cause} The copy was made afresh, without the changes that had not been applied."


def _names(paths: Collection[str]) -> str:
    named = ", ".join(visible(shorten(shown(path), 200)) for path in sorted(paths)[:_NAMED])
    return named if len(paths) <= _NAMED else f"{named} and {len(paths) - _NAMED:,} more"
