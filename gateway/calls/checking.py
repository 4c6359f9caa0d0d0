"""Asks what would be decided, with no call made."""

from dataclasses import replace

from gateway.core.authorizer import Authorizer
from gateway.core.decisions import Authorization
from gateway.core.identity import Principal, Role
from gateway.core.sessions import Session
from gateway.core.tools.call import ToolCall


async def check_call(
    authorizer: Authorizer,
    asker: Principal,
    session: Session,
    call: ToolCall,
    explain: bool = False,
) -> Authorization:
    """An approver makes no calls, so theirs is judged as if the session's own agent had sent it."""
    if asker.role is not Role.APPROVER:
        session = replace(session, principal=asker.name)
    elif session.agents:
        session = replace(session, principal=session.agents[0])
    return await authorizer.check(session, call, explain=explain)
