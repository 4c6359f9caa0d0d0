"""`callgate calls`."""

import json
from typing import Annotated, Literal

import typer

from gateway.cli.check import print_decision
from gateway.cli.diff_text import brief
from gateway.cli.options import AsJson, StateDir, Token, Url
from gateway.cli.output import out, print_json, print_table, relay, say, status, summary
from gateway.cli.remote import connect
from gateway.core.calls import Call, CallStatus
from gateway.core.effects import Effects
from gateway.core.identity import Role
from gateway.core.text import visible
from gateway.core.values import JsonObject

app = typer.Typer(
    help="Look up calls, and resolve those whose outcome is unknown.", no_args_is_help=True
)

CallId = Annotated[str, typer.Argument(metavar="CALL")]


@app.command("list")
def list_calls(
    statuses: Annotated[list[CallStatus] | None, typer.Option("--status")] = None,
    key: Annotated[str | None, typer.Option(help="An idempotency key.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 50,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """List calls, newest first."""
    filters = {"status": statuses, "key": key, "session_id": session}
    with connect(Role.ADMIN, state_dir, url, token) as remote:
        params = {**filters, "limit": limit, "newest_first": True}
        page = remote.request("GET", "/v1/calls", params=params)
        # A page of large calls ends early.
        while page["next"] and (left := limit - len(page["items"])):
            rest = params | {"after": page["next"], "limit": left}
            more = remote.request("GET", "/v1/calls", params=rest)
            page = {"items": page["items"] + more["items"], "next": more["next"]}
    if as_json:
        print_json(page)
        return
    rows = (
        (
            item["id"],
            status(item["status"]),
            item["tool"],
            summary(item["input"]),
            _changes(item.get("effects")),
            item["key"] or "",
        )
        for item in page["items"]
    )
    print_table(("Call", "Status", "Tool", "Input", "Changes", "Key"), rows, "No call matches.")


def _changes(effects: JsonObject | None) -> str:
    if effects is None:
        return ""
    extent = Effects.model_validate(effects).extent()
    return extent if effects["state"] == "applied" else f"{extent}, {effects['state']}"


@app.command()
def show(
    call_id: CallId,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Show a call, its decision and its result."""
    with connect(Role.ADMIN, state_dir, url, token) as remote:
        call = Call.model_validate(remote.request("GET", f"/v1/calls/{call_id}"))
    if as_json:
        print_json(call)
        return
    out.print(call.id, status(call.status), f"from {call.principal} in {call.session_id}")
    out.print(visible(f"{call.tool} {json.dumps(call.rewritten_input or call.input)}"))
    if call.key:
        out.print(f"key {call.key}")
    if call.decision:
        out.print()
        print_decision(call.decision)
    if call.effects:
        out.print(f"\n{brief(call.effects, 20)}")
    if call.result:
        relay(f"\n{call.result.content}\n")


@app.command()
def resolve(
    call_id: CallId,
    outcome: Annotated[Literal["succeeded", "failed", "retry"], typer.Argument()],
    note: Annotated[str | None, typer.Option(help="What you found. The model reads it.")] = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Record the outcome of an uncertain call, or have it checked and run again."""
    with connect(Role.ADMIN, state_dir, url, token) as remote:
        finding = {"outcome": outcome, "note": note}
        call = remote.request("POST", f"/v1/calls/{call_id}/resolve", json=finding)
    if as_json:
        print_json(call)
    else:
        say(f"{call['id']} is now {call['status']}.")
