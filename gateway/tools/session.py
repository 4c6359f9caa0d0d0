"""The two tools that change the session itself. Both have been approved by a person."""

from gateway.core.hosts import join_host_port, split_host_port
from gateway.core.sandbox import Attempt, GatewayTool
from gateway.core.sessions import Session
from gateway.core.tools.call import ToolResult
from gateway.sessions.service import Sessions


def session_changing_tools(sessions: Sessions) -> dict[str, GatewayTool]:
    async def exit_plan_mode(session: Session, attempt: Attempt) -> ToolResult:
        changed = await sessions.leave_plan(session.id, session.principal)
        return ToolResult(content=f"The plan is approved. The mode is now {changed.mode}.")

    async def request_network(session: Session, attempt: Attempt) -> ToolResult:
        host = join_host_port(*split_host_port(attempt.call.input["host"]))
        await sessions.open_host(session.id, session.principal, host)
        return ToolResult(content=f"{host} is now open for this session. Try your command again.")

    return {"ExitPlanMode": exit_plan_mode, "RequestNetwork": request_network}
