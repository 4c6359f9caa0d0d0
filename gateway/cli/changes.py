"""`callgate diff` and `callgate undo`."""

import os
import re
import sys
from typing import Annotated

import typer

from gateway.cli import diff_text
from gateway.cli.options import AsJson, StateDir, Token, Url
from gateway.cli.output import out, print_json, say, summary
from gateway.cli.pager import page, write
from gateway.cli.remote import Remote, connect
from gateway.cli.staging import listed, note_shown, remarks_on
from gateway.client.wire import change_path
from gateway.core.effects import Diff, Undone
from gateway.core.errors import CallgateError, NotFound
from gateway.core.identity import Role
from gateway.core.patches import quoted
from gateway.core.staging import StagedDiff
from gateway.core.text import visible

_ID = re.compile(r"(call|ses|chg)_[0-9a-f]+")
_WHICH = "A call, an undo or a session. Default: the latest call that changed something."
_MAX_LISTED = 20


def diff(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID] [PATH]...", help=f"{_WHICH} Paths may be globs."),
    ] = None,
    stat: Annotated[bool, typer.Option("--stat", help="Count each file's changed lines.")] = False,
    name_only: Annotated[bool, typer.Option("--name-only", help="List the paths.")] = False,
    name_status: Annotated[
        bool, typer.Option("--name-status", help="List the paths, each with A, M or D.")
    ] = False,
    no_pager: Annotated[bool, typer.Option("--no-pager", help="Do not use $PAGER.")] = False,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Show what a call or a session changed. Piped, it is a patch for `git apply`."""
    paths = list(words or ())
    with connect(Role.ADMIN, state_dir, url, token) as remote:
        which = (
            paths.pop(0)
            if paths and _ID.fullmatch(paths[0])
            else _latest(remote, "applied", "staged", "pending")
        )
        # A name that is not UTF-8 cannot go in a URL, but a wildcard matches each odd byte.
        globs = [path.encode(errors="replace").decode() for path in paths]
        reply = remote.request("GET", change_path(which, "diff"), params={"path": globs})
    found = (StagedDiff if "revision" in reply else Diff).model_validate(reply)
    if isinstance(found, StagedDiff):
        note_shown(found, which, whole=not (paths or stat or name_only or name_status))
    terminal = sys.stdout.isatty()
    colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    if as_json:
        print_json(found)
    elif name_only:
        page((quoted(change.path) for change in found.changes), use_pager=not no_pager)
    elif name_status:
        page(map(diff_text.status_line, found.changes), use_pager=not no_pager)
    elif stat:
        page(diff_text.stat(found, out.width, colour=colour), use_pager=not no_pager)
    elif terminal:
        page(diff_text.for_terminal(found.diff, colour=colour), use_pager=not no_pager)
    else:
        write(found.diff)
    if found.truncated and not (as_json or name_only or name_status):
        say("This diff leaves some changes out. Name the paths that you want to see.")
    elif paths and not (found.changes or as_json):
        say(f"{which} changed no path that matches {' or '.join(map(quoted, paths))}.")
    if isinstance(found, StagedDiff) and not (as_json or name_only or name_status):
        say("\n".join(remarks_on(found, which)) or f"{which} has no staged work.")


def undo(
    which: Annotated[str | None, typer.Argument(metavar="[ID]", help=_WHICH)] = None,
    to: Annotated[
        str | None, typer.Option(metavar="CALL", help="Undo all that came after this call.")
    ] = None,
    skip_changed: Annotated[
        bool, typer.Option("--skip-changed", help="Leave alone the files that have changed since.")
    ] = False,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Revert what a call or a session changed. An undo can itself be undone."""
    if to and which and not which.startswith("ses_"):
        raise CallgateError("--to goes with a session's id, or with none.")
    body = {"skip_changed": skip_changed, **({"to": to} if to else {})}
    with connect(Role.ADMIN, state_dir, url, token) as remote:
        if which is None:
            which = (
                remote.request("GET", f"/v1/calls/{to}")["session_id"]
                if to
                else _latest(remote, "applied", "staged")
            )
        try:
            undone = Undone.model_validate(
                remote.request("POST", change_path(which, "undo"), json=body)
            )
        except CallgateError as error:
            if not (paths := error.context.get("paths")):
                raise
            again = f"callgate undo {which}{f' --to {to}' if to else ''} --skip-changed"
            lines = ["Nothing was undone, because these have changed since:", *listed(paths)]
            advice = f"To undo the rest and leave them as they are: {again}"
            raise CallgateError("\n".join([*lines, advice]), paths=paths) from None
    if as_json:
        print_json(undone)
        return
    if undone.effects is None:
        out.print("There was nothing to undo.")
    else:
        out.print(visible(f"Undid {which}, which restored {undone.effects.extent()}:"))
        out.print("\n".join(diff_text.listing(undone.effects, _MAX_LISTED)))
    if undone.skipped:
        out.print("\n".join(["Left alone, having changed since:", *listed(undone.skipped)]))
    if undone.effects is not None:
        out.print(f"To get the changes back: callgate undo {undone.id}")


def _latest(remote: Remote, *states: str) -> str:
    """Skips what is undone already, so that each `undo` goes one call further back."""
    for item in remote.items("/v1/changes", limit=20):
        state = item["effects"]["state"]
        # A staged call's changes reach the workspace as part of an apply.
        if state not in states or (item["on_stage"] and state == "applied"):
            continue
        if item["applies_staged"]:
            return str(item["id"])
        if item["call_id"]:
            if sys.stderr.isatty():
                call = remote.request("GET", f"/v1/calls/{item['call_id']}")
                say(visible(f"{call['id']}: {call['tool']} {summary(call['input'], 80)}"))
            return str(item["call_id"])
    raise NotFound("No call has made a change that is still in place.")
