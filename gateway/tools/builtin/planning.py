"""ExitPlanMode."""

from gateway.core.sandbox import Attempt
from gateway.core.sessions import Session
from gateway.core.tools.call import ToolResult
from gateway.tools.builtin import ToolDeps


async def exit_plan_mode(deps: ToolDeps, session: Session, attempt: Attempt) -> ToolResult:
    changed = await deps.sessions.leave_plan(session.id, session.principal)
    return ToolResult(content=f"The plan is approved. The mode is now {changed.mode}.")
