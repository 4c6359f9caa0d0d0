"""What a model is told about its changes. No I/O."""

from collections.abc import Sequence

from gateway.calls.changes.record import ChangeRecord
from gateway.calls.results import sentence
from gateway.core.changes import ChangeSet, FileChange, shown
from gateway.core.decisions import Decision
from gateway.core.text import shorten, visible

_NAMED = 5


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(visible(shorten(shown(name), 200)) for name in names[:_NAMED]) + more


def denial(decision: Decision) -> str:
    """Names each denied path and its rule, unless the decision's reason does."""
    reason = decision.reason
    others = [
        f"{shown(part.text)}: {part.reason}"
        for part in decision.parts
        if part.verdict == "deny" and not (part.reason in reason and shown(part.text) in reason)
    ]
    more = [f"and {len(others) - _NAMED:,} more"] if len(others) > _NAMED else []
    return "; ".join([reason, *others[:_NAMED], *more])


def discarded(record: ChangeRecord, why: str) -> str | None:
    if record.marks is not None or record.transfer_id:
        return None
    return (
        f"{_whose(record)} to {_paths(record.changes)} were all discarded: {_cause(why)} "
        "The files are back as they were; whatever else the call did still stands."
    )


def all_discarded(why: str) -> str:
    return f"The changes to files were all discarded: {_cause(why)}"


def applied(record: ChangeRecord) -> str | None:
    """None if the model has no reason to doubt it."""
    if record.marks is not None and record.changes:
        return (
            f"{record.decided_by} undid earlier changes to {_paths(record.changes)}. "
            "Read these again before you rely on them, and do not redo the changes unasked."
        )
    if record.background and record.approval_id:
        paths = _paths(record.changes)
        return f"{_whose(record)} to {paths} were approved by {record.decided_by}, and applied."
    return None


def waiting(record: ChangeRecord) -> str | None:
    if not record.background:
        return None
    return (
        f"{_whose(record)} to {_paths(record.changes)} wait for a person's approval. "
        "Until then the files are back as they were."
    )


def left_in_copy(cause: str) -> str:
    return (
        f"The changes have not been applied to the workspace: {_cause(cause)} They stay in the "
        "sandbox and will be tried again, so do not repeat the call."
    )


def left_out(scratch: Sequence[FileChange], kept: Sequence[FileChange]) -> tuple[str, ...]:
    paths = {each.path for each in scratch} - {each.path for each in kept}
    paths -= {path.rpartition("/")[0] for path in paths}
    # Python writes these unasked, and makes them again.
    if not (named := sorted(path for path in paths if "/__pycache__/" not in f"{path}/")):
        return ()
    return (
        "These changes last only in this session's sandbox, since they are in dependency or cache "
        f"folders and would be denied or need approval: {some_of(named)}.",
    )


def not_kept(cause: str) -> str:
    return f"Changes to dependency and cache folders will not outlive the sandbox: {_cause(cause)}"


def _whose(record: ChangeRecord) -> str:
    if not record.background:
        return "This call ran, but its changes"
    return "Background changes" + (f" by {record.call_id}" if record.call_id else "")


def _paths(changes: ChangeSet) -> str:
    refs = [ref.name for each in changes.repositories for ref in each.refs]
    return some_of([*(each.path for each in changes.listed()), *refs]) or "the git repository"


def _cause(text: str) -> str:
    return sentence(visible(shorten(text, 4000)))
