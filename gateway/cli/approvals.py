"""`callgate approvals`."""

from typing import Annotated, Literal

import typer
from rich.text import Text

from gateway.cli.approval_text import describe, still_waiting
from gateway.cli.keyboard import Keyboard
from gateway.cli.lines import hanging
from gateway.cli.options import AsJson, StateDir, Token, Url
from gateway.cli.output import out, print_json, print_table, say, status, summary
from gateway.cli.remote import Remote, connect
from gateway.cli.watch import Watcher
from gateway.core.api_models import Approval, ApprovalStatus
from gateway.core.errors import CallgateError
from gateway.core.identity import Role
from gateway.core.network import NETWORK
from gateway.core.summary_text import ending, headline
from gateway.core.text import shorten
from gateway.core.values import JsonObject

app = typer.Typer(help="Answer the calls that wait for a person.", no_args_is_help=True)

ApprovalId = Annotated[str, typer.Argument(metavar="APPROVAL")]
Reason = Annotated[
    str | None, typer.Option(help="Written to the audit log and shown to the model.")
]


@app.command("list")
def list_approvals(
    mine: Annotated[bool, typer.Option("--mine", help="Only those that you can approve.")] = False,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """List the pending approvals."""
    with connect(Role.APPROVER, state_dir, url, token) as remote:
        items = list(remote.items("/v1/approvals", mine=mine))
        if as_json:
            # A script may decide on what it reads here, so it gets the whole.
            items = [
                remote.request("GET", f"/v1/approvals/{each['id']}") if "cut" in each else each
                for each in items
            ]
    if as_json:
        print_json({"items": items, "next": None})
        return
    found = [Approval.model_validate(item) for item in items]
    headings = ["Approval", "From", "Tool", "Input", "Changed", "Why"]
    rows = [
        [each.id, each.principal, each.tool, _subject(each), _changed(each), each.reason]
        for each in found
    ]
    if any(each.requirement for each in found):
        headings += ["Approved by", "Waiting for"]
        for row, each in zip(rows, found, strict=True):
            row += [each.approvers, each.waiting_for or "any approver"]
    print_table(headings, rows, "Nothing is waiting for you." if mine else "Nothing is waiting.")


@app.command()
def show(
    approval: ApprovalId,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Show an approval in full: its command, changes or plan, and the rules that it can grant."""
    with connect(Role.APPROVER, state_dir, url, token) as remote:
        found = Approval.model_validate(remote.request("GET", f"/v1/approvals/{approval}"))
    if as_json:
        print_json(found)
        return
    out.print(describe(found, out.width))
    for flags, rules in (("--scope", found.scopes.get("session")), ("--wider", found.wider_rules)):
        if rules:
            out.print(*hanging(Text(f"{flags} grants "), ", ".join(rules), out.width), sep="\n")
    out.print(status(found.status))


@app.command()
def watch(state_dir: StateDir = None, url: Url = None, token: Token = None) -> None:
    """Show each approval that you can give as it comes, and answer it with one key."""
    if not Keyboard.is_present():
        raise CallgateError("Watching needs a terminal. A script can use `list` and `allow`.")
    with connect(Role.APPROVER, state_dir, url, token) as remote:
        # Report a wrong address or token now, since the watcher would retry for ever.
        remote.request("GET", "/v1/approvals", params={"limit": 1})
        say("Watching for approvals. Ctrl-C stops.")
        Watcher(remote).run()


@app.command()
def allow(
    approval: ApprovalId,
    scope: Annotated[
        Literal["once", "session", "workspace"], typer.Option(help="How long the approval lasts.")
    ] = "once",
    wider: Annotated[bool, typer.Option("--wider", help="Grant the offered wider rule.")] = False,
    reason: Reason = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Let a call run, its changes land, or a held connection through."""
    answer = {"verdict": "allow", "scope": scope, "wider": wider, "reason": reason}
    with connect(Role.APPROVER, state_dir, url, token) as remote:
        _answer(remote, approval, answer, as_json)


@app.command()
def deny(
    approval: ApprovalId,
    reason: Reason = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Refuse a call or a held connection, or discard a call's changes."""
    with connect(Role.APPROVER, state_dir, url, token) as remote:
        _answer(remote, approval, {"verdict": "deny", "reason": reason}, as_json)


def _subject(approval: Approval) -> str:
    given = approval.input
    if push := approval.push:
        refs = " ".join(
            "+" * ref["forced"] + ":" * (not ref["new"]) + ref["name"] for ref in push["refs"]
        )
        return shorten(f"git push {push['remote']} {refs}", 200)
    if approval.tool == NETWORK and "path" in given:
        return shorten(f"{given['method']} {given['host']}{given['path']}", 200)
    return summary(given)


def _changed(approval: Approval) -> str:
    if approval.summary is None:
        return ""
    return headline(approval.summary) + (f"; {ending(approval.run)}" if approval.run else "")


def _answer(remote: Remote, approval_id: str, answer: JsonObject, as_json: bool) -> None:
    reply = remote.request("POST", f"/v1/approvals/{approval_id}", json=answer)
    approval = Approval.model_validate(reply)
    if as_json:
        print_json(approval)
        return
    if approval.status is ApprovalStatus.PENDING:
        say(still_waiting(approval))
        return
    whose = "the changes of " if approval.change_set_id else ""
    say(f"{approval.status.title()}: {whose}{approval.tool} {_subject(approval)}")
    if (scope := answer.get("scope", "once")) != "once":
        rules = approval.wider_rules if answer["wider"] else approval.scopes[scope]
        say(f"Granted for the {scope}: {', '.join(rules)}")
