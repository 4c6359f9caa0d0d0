"""`callgate token`."""

from typing import Annotated

import typer

from gateway.cli.options import AsJson, StateDir, Token, Url
from gateway.cli.output import print_json, print_table, say
from gateway.cli.remote import connect
from gateway.core.errors import NotFound
from gateway.core.identity import DEFAULT_TENANT, Role

app = typer.Typer(help="Tokens for named agents, approvers and auditors.", no_args_is_help=True)


@app.command()
def create(
    name: str,
    role: Annotated[Role, typer.Option()],
    tenant: str = DEFAULT_TENANT,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Create a token and print it. It cannot be shown again."""
    with connect(Role.ADMIN, state_dir, url, token) as remote:
        wanted = {"name": name, "role": role, "tenant": tenant}
        created = remote.request("POST", "/v1/tokens", json=wanted)
    if as_json:
        print_json(created)
    else:
        print(created["token"])


@app.command("list")
def list_tokens(
    as_json: AsJson = False, state_dir: StateDir = None, url: Url = None, token: Token = None
) -> None:
    """List the named tokens, without their secrets."""
    with connect(Role.ADMIN, state_dir, url, token) as remote:
        items = list(remote.items("/v1/tokens"))
    if as_json:
        print_json({"items": items, "next": None})
        return
    columns = ("id", "name", "role", "tenant", "revoked_at")
    rows = ([item[column] or "" for column in columns] for item in items)
    print_table(("Token", "Name", "Role", "Tenant", "Revoked"), rows, "There are no named tokens.")


@app.command()
def revoke(
    name: Annotated[str, typer.Argument(metavar="NAME|ID")],
    tenant: Annotated[str | None, typer.Option(help="Needed if tenants share the name.")] = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Revoke one token by its id, or every token with a name. It takes effect at once."""
    with connect(Role.ADMIN, state_dir, url, token) as remote:
        live = [
            item
            for item in remote.items("/v1/tokens")
            if name in (item["id"], item["name"])
            and tenant in (None, item["tenant"])
            and not item["revoked_at"]
        ]
        tenants = sorted({item["tenant"] for item in live})
        if not tenants:
            raise NotFound(f"There is no live token {name}. `callgate token list` shows them.")
        if len(tenants) > 1:
            raise NotFound(f"{name} is in the tenants {', '.join(tenants)}. Choose with --tenant.")
        for item in live:
            remote.request("DELETE", f"/v1/tokens/{item['id']}")
    revoked = [item["id"] for item in live]
    if as_json:
        print_json({"revoked": revoked})
    else:
        say(f"Revoked {', '.join(revoked)}.")
