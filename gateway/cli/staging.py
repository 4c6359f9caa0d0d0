"""`callgate apply` and `callgate discard`, and what other commands say of staged work."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from gateway.cli import diff_text
from gateway.cli.options import AsJson, StateDir, Token, Url
from gateway.cli.output import out, print_json, say
from gateway.cli.remote import Remote, connect
from gateway.cli.shown_revisions import ShownRevision
from gateway.client.wire import path_of
from gateway.core.errors import CallgateError
from gateway.core.identity import Role
from gateway.core.patches import quoted
from gateway.core.staging import Reviewed, StagedDiff
from gateway.core.text import encodable, visible

_MAX_LISTED = 20
_Session = Annotated[str, typer.Argument(metavar="SESSION")]
_Paths = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PATH]...", help="Files or folders, as `diff` names them. Default: all."
    ),
]
_Revision = Annotated[
    str | None,
    typer.Option(
        metavar="ID", help="Refuse unless the work has it. Default: what `diff` last showed you."
    ),
]


def apply(
    session: _Session,
    paths: _Paths = None,
    revision: _Revision = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Merge a staged session's work into its workspace."""
    with connect(Role.ADMIN, state_dir, url, token) as remote:
        try:
            applied = _review(remote, session, "apply", paths, revision)
        except CallgateError as error:
            if not (conflicts := error.context.get("paths")):
                raise
            advice = (
                f"Apply the rest by name, or drop these with: callgate discard {session} PATH..."
            )
            lines = [error.detail, *listed(conflicts), advice]
            raise CallgateError("\n".join(lines), paths=conflicts) from None
    if as_json:
        print_json(applied)
        return
    _report(applied, session, "Applied", "The workspace had these changes already.")
    if applied.effects is not None:
        out.print(f"To take it back: callgate undo {applied.id}")


def discard(
    session: _Session,
    paths: _Paths = None,
    revision: _Revision = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Drop a staged session's work. This cannot be undone."""
    with connect(Role.ADMIN, state_dir, url, token) as remote:
        discarded = _review(remote, session, "discard", paths, revision)
    if as_json:
        print_json(discarded)
    else:
        _report(discarded, session, "Discarded", "The session's changes had cancelled out.")


def note_shown(diff: StagedDiff, session: str, *, whole: bool) -> None:
    """A look at part of the work does not vouch for what has changed since the last look."""
    shown = ShownRevision(session)
    if whole or shown.read() is None:
        shown.write(diff.revision)


def remarks_on(diff: StagedDiff, session: str) -> Iterator[str]:
    """What a reviewer must know besides the diff itself."""
    for verdict, heading in (
        ("deny", "The policy denies:"),
        ("ask", "Would have needed approval:"),
    ):
        if reasons := [each.reason for each in diff.objections if each.verdict == verdict]:
            yield from (heading, *_indented(list(dict.fromkeys(reasons))))
    if diff.conflicts:
        yield from ("In conflict with the workspace:", *listed(diff.conflicts))
    if diff.left_out:
        yield from ("Left out by applying:", *_indented(diff.left_out))
    if diff.refs:
        yield "The commits may hold more than these files. Read the branch before you merge it."
    if diff.changes or diff.repositories:
        yield f"To apply it all: callgate apply {session} --revision {diff.revision}"


def say_if_waiting(remote: Remote, session: str) -> None:
    """For a staged session that has just ended, whose id may not have been shown."""
    if any(each["id"] == session for each in remote.items("/v1/sessions", staged=True)):
        say(f"The changes are staged. Read them with: callgate diff {session}")
        say(f"Then: callgate apply {session}, or callgate discard {session}")


def listed(paths: Sequence[str]) -> list[str]:
    return _indented([quoted(path) for path in paths])


def _indented(lines: Sequence[str]) -> list[str]:
    more = [f"and {len(lines) - _MAX_LISTED:,} more"] if len(lines) > _MAX_LISTED else []
    return [f"  {visible(line)}" for line in (*lines[:_MAX_LISTED], *more)]


def _review(
    remote: Remote, session: str, action: str, paths: list[str] | None, revision: str | None
) -> Reviewed:
    shown = ShownRevision(session)
    revision = shown.read() if revision is None else revision
    body = {"paths": list(map(encodable, paths)) if paths else None, "revision": revision}
    reply = remote.request("POST", path_of("sessions", session, action), json=body)
    done = Reviewed.model_validate(reply)
    if revision:
        shown.write(done.revision if done.waiting else None)
    return done


def _report(done: Reviewed, session: str, verb: str, nothing: str) -> None:
    lines = [nothing]
    if effects := done.effects:
        lines = [f"{verb} {effects.extent()}:", *diff_text.listing(effects, _MAX_LISTED)]
    if done.merged:
        lines += ["Merged with changes made meanwhile:", *listed(done.merged)]
    if done.left_out:
        lines += ["Left out:", *_indented(done.left_out)]
    if done.waiting:
        lines.append(f"More is still staged: callgate diff {session}")
    out.print("\n".join(lines))
