"""Routes to list change sets, to show them as diffs, and to undo, apply or discard them."""

from typing import Annotated

from fastapi import Query
from pydantic import Field

from gateway.core.effects import ChangeSetView, Diff, Undone
from gateway.core.staging import Reviewed, StagedDiff
from gateway.core.values import Page
from gateway.server.api.auth import (
    ID_PATTERN,
    AsAgentOrApprover,
    AsAnyone,
    AsApprover,
    guarded_router,
)
from gateway.server.api.bodies import Id, IdFilter, NewReview, NewSessionUndo, NewUndo
from gateway.server.api.problems import documented
from gateway.store.paging import Window

router = guarded_router("Changes")
# The server's limit on a URL, 64 KB, bounds their length.
_Globs = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...],
    Query(max_length=256, description="Only the paths that match one of these globs."),
]


@router.get("/changes")
async def list_changes(
    caller: AsAnyone,
    session_id: IdFilter = None,
    after: Annotated[str | None, Query(pattern=ID_PATTERN, description="A page's `next`.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Page[ChangeSetView]:
    """Change sets, newest first."""
    return await caller.services.undos.history.list(
        caller.principal, Window(after, limit), session_id
    )


@router.get("/calls/{call_id}/diff", responses=documented(409))
async def get_call_diff(caller: AsAnyone, call_id: Id, path: _Globs = ()) -> Diff:
    """What a call changed, or tried to. It also takes the id of an undo or another change set."""
    await caller.make_room_for_page()
    return await caller.services.undos.history.call_diff(caller.principal, call_id, path)


@router.get("/sessions/{session_id}/diff", responses=documented(409))
async def get_session_diff(
    caller: AsAnyone, session_id: Id, path: _Globs = ()
) -> StagedDiff | Diff:
    """The net change that the session has made, or still has staged, even if it has ended."""
    await caller.make_room_for_page()
    history = caller.services.undos.history
    if (await history.sessions.view(caller.principal, session_id)).staged:
        return await caller.services.staged_work.diff(caller.principal, session_id, path)
    return await history.session_diff(caller.principal, session_id, path)


@router.post("/sessions/{session_id}/apply", responses=documented(409))
async def apply_staged(
    caller: AsApprover, session_id: Id, body: NewReview | None = None
) -> Reviewed:
    """Merges staged work into the workspace. A 409's `paths` names what conflicts."""
    body = body or NewReview()
    return await caller.services.staged_work.apply(
        caller.principal, session_id, body.paths, body.revision
    )


@router.post("/sessions/{session_id}/discard", responses=documented(409))
async def discard_staged(
    caller: AsAgentOrApprover, session_id: Id, body: NewReview | None = None
) -> Reviewed:
    """Drops staged work for good. An open session's sandbox gets those files back as they were."""
    body, work = body or NewReview(), caller.services.staged_work
    return await work.discard(caller.principal, session_id, body.paths, body.revision)


@router.post("/calls/{call_id}/undo", responses=documented(409))
async def undo_call(caller: AsAgentOrApprover, call_id: Id, body: NewUndo | None = None) -> Undone:
    """Reverts a call's files and refs, or an undo's. A 409's `paths` names what changed since."""
    skip_changed = body is not None and body.skip_changed
    return await caller.services.undos.undo_call(
        caller.principal, call_id, skip_changed=skip_changed
    )


@router.post("/sessions/{session_id}/undo", responses=documented(409))
async def undo_session(
    caller: AsAgentOrApprover, session_id: Id, body: NewSessionUndo | None = None
) -> Undone:
    """Reverts the session, or all that came after one of its calls, even if it has ended."""
    body = body or NewSessionUndo()
    return await caller.services.undos.undo_session(
        caller.principal, session_id, body.to, skip_changed=body.skip_changed
    )
