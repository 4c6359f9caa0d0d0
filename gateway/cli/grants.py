"""`callgate grants`."""

from typing import Annotated

import typer

from gateway.cli.options import AsJson, StateDir, Token, Url
from gateway.cli.output import print_json, print_table, say
from gateway.cli.remote import connect
from gateway.core.grants import Grant
from gateway.core.identity import Role

app = typer.Typer(help="Standing approvals.", no_args_is_help=True)


@app.command("list")
def list_grants(
    as_json: AsJson = False, state_dir: StateDir = None, url: Url = None, token: Token = None
) -> None:
    """List the standing approvals."""
    with connect(Role.ADMIN, state_dir, url, token) as remote:
        items = list(remote.items("/v1/grants"))
    if as_json:
        print_json({"items": items, "next": None})
        return
    rows = (
        (
            grant.id,
            grant.session_id or f"workspace {grant.workspace}",
            ", ".join(rule.text + rule.place for rule in grant.rules),
            grant.granted_by,
        )
        for grant in map(Grant.model_validate, items)
    )
    print_table(("Grant", "For", "Rules", "Given by"), rows, "There are no standing approvals.")


@app.command()
def revoke(
    grant: Annotated[str, typer.Argument(metavar="GRANT")],
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Withdraw a standing approval."""
    with connect(Role.ADMIN, state_dir, url, token) as remote:
        remote.request("DELETE", f"/v1/grants/{grant}")
    if as_json:
        print_json({"id": grant, "revoked": True})
    else:
        say(f"Revoked {grant}.")
