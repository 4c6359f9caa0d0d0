"""`callgate mcp`: a stdio MCP server that forwards calls to the running gateway."""

import asyncio
from typing import Annotated

import httpx
import typer
from pydantic import ValidationError

from gateway.cli.options import StateDir, Token, Url
from gateway.cli.remote import connect
from gateway.cli.sessions import Staged
from gateway.core.errors import InvalidInput
from gateway.core.identity import Role
from gateway.server.mcp.routes import DEFAULT_WAIT_S, Choices, Routes

SessionId = Annotated[
    str | None, typer.Option("--session", metavar="ID", help="Run calls in this open session.")
]
WorkspaceName = Annotated[
    str | None, typer.Option("--workspace", metavar="NAME", help="Run calls in this workspace.")
]
Wait = Annotated[
    float,
    typer.Option(
        metavar="SECONDS", help="How long to wait for a result before returning the call's id."
    ),
]


def serve_stdio(
    session: SessionId = None,
    workspace: WorkspaceName = None,
    staged: Staged = False,
    wait: Wait = DEFAULT_WAIT_S,
    state_dir: StateDir = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Speak MCP on standard input and output, and pass each call to the running gateway."""
    choices = choices_from_flags(session, workspace, wait, staged=staged)
    with connect(Role.AGENT, state_dir, url, token) as remote:
        asyncio.run(_serve(remote.http, choices))


def choices_from_flags(
    session: str | None, workspace: str | None, wait: float = DEFAULT_WAIT_S, *, staged: bool
) -> Choices:
    if session and workspace:
        raise InvalidInput("--workspace", "a session has its workspace; give only one")
    if session and staged:
        raise InvalidInput("--staged", "a session is staged or not from its start; give only one")
    try:
        return Choices(session=session, workspace=workspace, wait=wait, staged=staged)
    except ValidationError as error:
        first = error.errors()[0]
        is_name = first["loc"][0] == "workspace"
        problem = "this is a workspace's name, not a path" if is_name else first["msg"]
        raise InvalidInput(f"--{first['loc'][0]}", problem) from None


async def _serve(found: httpx.Client, choices: Choices) -> None:
    # The MCP SDK is slow to import, and no other command needs it.
    from gateway.server.mcp.server import answer_stdio

    async with httpx.AsyncClient(
        base_url=found.base_url,
        headers=found.headers,
        timeout=found.timeout,
        trust_env=found.trust_env,
    ) as http:
        await answer_stdio(Routes(http, choices))
