"""Approvals and standing grants."""

from typing import Annotated

from fastapi import Body

from gateway.api.bodies import Id, IdFilter
from gateway.api.guard import AsApprover, AsOverseer, Paging, guarded_router
from gateway.api.problems import documented
from gateway.core.grants import Grant
from gateway.core.values import Page
from gateway.core.views import Answer, Approval, ApprovalStatus

router = guarded_router("Approvals")
_ANSWERS = [{"verdict": "allow", "scope": "session"}, {"verdict": "deny", "reason": "Not on main."}]


@router.get("/approvals")
async def list_approvals(
    caller: AsApprover,
    window: Paging,
    status: ApprovalStatus = ApprovalStatus.PENDING,
    session_id: IdFilter = None,
) -> Page[Approval]:
    return await caller.services.approvals.list(caller.principal, window, status, session_id)


@router.get("/approvals/{approval_id}")
async def get_approval(caller: AsApprover, approval_id: Id) -> Approval:
    return await caller.services.approvals.get(caller.principal, approval_id)


@router.post("/approvals/{approval_id}", responses=documented(409))
async def answer_approval(
    caller: AsApprover, approval_id: Id, answer: Annotated[Answer, Body(examples=_ANSWERS)]
) -> Approval:
    """The first answer wins. The same again is 200; another, or a late one, is 409."""
    return await caller.services.calls.answer(caller.principal, approval_id, answer)


@router.get("/grants")
async def list_grants(caller: AsOverseer, window: Paging) -> Page[Grant]:
    return await caller.services.grants.list(caller.principal, window)


@router.delete("/grants/{grant_id}", status_code=204)
async def revoke_grant(caller: AsApprover, grant_id: Id) -> None:
    await caller.services.grants.revoke(caller.principal, grant_id)
