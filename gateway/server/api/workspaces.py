"""Routes for kept workspaces, and for uploading and downloading a session's files."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, suppress
from typing import Annotated
from urllib.parse import quote

from fastapi import Path, Query, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from gateway.core.errors import CallgateError, InvalidInput
from gateway.core.identity import NAME_PATTERN
from gateway.core.values import Page
from gateway.core.workspaces import KeptWorkspace, Transferred
from gateway.server.api.auth import AsAgent, AsAgentOrApprover, AsAnyone, guarded_router
from gateway.server.api.bodies import Id
from gateway.server.api.problems import documented
from gateway.sessions.workspaces.download import Download

router = guarded_router("Workspaces")

_TAR = "application/x-tar"
_ARCHIVE = {"content": {_TAR: {"schema": {"type": "string", "format": "binary"}}}}
# A transfer keeps its sandbox alive, so give up on a client that stalls for this long.
_STALL_S = 60
# Proxies commonly refuse more than 4 KB of headers.
_MAX_HEADER = 2000

Tenant = Annotated[
    str | None, Query(pattern=NAME_PATTERN, description="Lets an admin pick a tenant.")
]
After = Annotated[str | None, Query(pattern=r"^[!-~]{1,130}$", description="A page's `next`.")]
WorkspacePath = Annotated[str, Query(max_length=4096, description="Relative to /workspace.")]


@router.get("/workspaces")
async def list_workspaces(
    caller: AsAnyone,
    tenant: Tenant = None,
    after: After = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Page[KeptWorkspace]:
    """The workspaces that Callgate keeps, by name. Bound folders are not among them."""
    return await caller.services.workspaces.list(caller.principal, tenant, after, limit)


@router.delete("/workspaces/{name}", status_code=204, responses=documented(409))
async def delete_workspace(
    caller: AsAgentOrApprover,
    name: Annotated[str, Path(pattern=NAME_PATTERN)],
    tenant: Tenant = None,
) -> None:
    """Deletes its files and its standing approvals. An agent may delete those that it made."""
    await caller.services.workspaces.delete(caller.principal, name, tenant)


@router.put(
    "/sessions/{session_id}/files",
    responses=documented(409, 429),
    openapi_extra={"requestBody": {"required": True, **_ARCHIVE}},
)
async def upload_files(
    caller: AsAgent,
    session_id: Id,
    request: Request,
    path: WorkspacePath = ".",
    skip_denied: bool = False,
) -> Transferred:
    """Unpacks a tar or tar.gz into the folder `path`. A refused archive changes nothing."""
    session = await caller.services.sessions.find_for_calls(caller.principal, session_id)
    return await caller.services.transfers.upload(
        caller.principal,
        session,
        path,
        _body(request),
        stated_size=int(request.headers.get("content-length", 0)),
        skip_denied=skip_denied,
    )


async def _body(request: Request) -> AsyncIterator[bytes]:
    chunks = request.stream()
    try:
        while data := await asyncio.wait_for(anext(chunks, b""), _STALL_S):
            yield data
    except (ClientDisconnect, TimeoutError):
        raise InvalidInput("archive", "it stopped arriving before its end") from None


@router.get(
    "/sessions/{session_id}/files",
    response_class=Response,
    responses={200: _ARCHIVE, **documented(409, 429)},
)
async def download_files(caller: AsAgent, session_id: Id, path: WorkspacePath = ".") -> Response:
    """A tar of the folder or file `path`. `Callgate-Left-Out` lists paths that rules excluded."""
    session = await caller.services.sessions.find_for_calls(caller.principal, session_id)
    return _TarResponse(caller.services.transfers.download(caller.principal, session, path))


class _TarResponse(Response):
    """Keeps the sandbox in use while sending. Only an error before the headers gets a status."""

    def __init__(self, download: AbstractAsyncContextManager[Download]) -> None:
        super().__init__()
        self._download = download

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        begun = False
        try:
            async with self._download as download:
                begun = True
                await send(_start(download))
                await _send_body(download, Request(scope, receive), send)
        except (CallgateError, ClientDisconnect, TimeoutError):
            # Once the headers are sent, only a body shorter than Content-Length can signal failure.
            if not begun:
                raise


async def _send_body(download: Download, request: Request, send: Send) -> None:
    async for chunk in download.chunks:
        if await request.is_disconnected():
            raise ClientDisconnect
        async with asyncio.timeout(_STALL_S):
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    with suppress(TimeoutError):
        await asyncio.wait_for(send({"type": "http.response.body"}), _STALL_S)


def _start(download: Download) -> Message:
    names = "".join(f"{quote(item.path)}," for item in download.summary.left_out)
    headers = {
        "content-type": _TAR,
        "content-length": str(download.size),
        "callgate-left-out-count": str(download.summary.left_out_count),
        "callgate-left-out": names[:_MAX_HEADER].rpartition(",")[0],
    }
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    return {"type": "http.response.start", "status": 200, "headers": raw}
