"""Routes for approvals, standing approvals (grants) and the webhook test."""

from typing import Annotated

from fastapi import Query

from gateway.calls.approvals.webhook.receiver import Receipt
from gateway.core.api_models import Answer, Approval, ApprovalStatus
from gateway.core.grants import Grant
from gateway.core.values import Page
from gateway.server.api.auth import AsAdmin, AsApprover, AsApproverOrAuditor, Paging, guarded_router
from gateway.server.api.bodies import MAX_WAIT_S, Id, IdFilter, NewAnswer
from gateway.server.api.problems import documented

router = guarded_router("Approvals")
_WaitForAny = Annotated[
    float, Query(ge=0, le=MAX_WAIT_S, description="Seconds to wait while the list is empty.")
]
_Mine = Annotated[bool, Query(description="Only those to which your `allow` would count.")]


@router.get("/approvals")
async def list_approvals(
    caller: AsApprover,
    window: Paging,
    status: ApprovalStatus = ApprovalStatus.PENDING,
    session_id: IdFilter = None,
    wait: _WaitForAny = 0,
    mine: _Mine = False,
) -> Page[Approval]:
    """A large one is cut short, and has `cut`."""
    approvals = caller.services.approvals
    return await approvals.list(caller.principal, window, status, session_id, wait, mine=mine)


@router.get("/approvals/{approval_id}")
async def get_approval(caller: AsApprover, approval_id: Id) -> Approval:
    return await caller.services.approvals.get(caller.principal, approval_id, caller.make_room)


@router.post("/approvals/{approval_id}", responses=documented(409))
async def answer_approval(caller: AsApprover, approval_id: Id, body: NewAnswer) -> Approval:
    """A refusal settles it. After an `allow` it stays `pending` if it needs more people.

    Repeating an answer returns 200. One that differs from the outcome, or is late, returns 409.
    """
    return await caller.services.calls.answer(
        caller.principal, approval_id, Answer(**dict(body)), caller.make_room
    )


@router.post("/webhook/test", responses=documented(409))
async def send_webhook_sample(caller: AsAdmin) -> Receipt:
    """Sends one signed sample to the webhook, and reports whether it was delivered."""
    return await caller.services.approvals.webhook.send_sample()


@router.get("/grants")
async def list_grants(caller: AsApproverOrAuditor, window: Paging) -> Page[Grant]:
    return await caller.services.grants.list(caller.principal, window)


@router.delete("/grants/{grant_id}", status_code=204)
async def revoke_grant(caller: AsApprover, grant_id: Id) -> None:
    await caller.services.grants.revoke(caller.principal, grant_id)
