"""Health checks of a running gateway's components, for /readyz and `callgate doctor`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlalchemy import select

from gateway.calls.shadow.service import Shadow
from gateway.core.errors import CallgateError, Unavailable
from gateway.core.health import Finding
from gateway.core.identity import DEFAULT_TENANT
from gateway.core.sessions import Mode, Session
from gateway.core.values import new_id
from gateway.policy.authorizer import TRIALS_OFF, CallAuthorizer
from gateway.policy.engine import PolicyEngine
from gateway.sandboxes.manager import SandboxManager
from gateway.sessions.service import Sessions
from gateway.sessions.workspaces.resolve import find_workspace
from gateway.store.database import Database, failures_of
from gateway.tools.service import SessionTools

if TYPE_CHECKING:
    from gateway.server.auth.oidc.service import SingleSignOn


@dataclass(frozen=True, slots=True)
class HealthChecks:
    database: Database
    policy: PolicyEngine
    authorizer: CallAuthorizer
    sandboxes: SandboxManager
    sessions: Sessions
    session_tools: SessionTools
    is_draining: Callable[[], bool]
    sso: "SingleSignOn | None"
    shadow: Shadow | None

    async def quick(self, *, afresh: bool = False) -> list[Finding]:
        findings = [
            await self._database(),
            *await self.policy.findings(),
            *await self.sandboxes.findings(afresh=afresh),
            *(self.shadow.findings() if self.shadow else ()),
        ]
        if self.is_draining():
            findings.append(
                Finding(part="gateway", level="failure", message="The gateway is stopping.")
            )
        return findings

    async def thorough(self) -> list[Finding]:
        """Also opens a session, and looks in its sandbox for the programs that hooks need."""
        try:
            tried = await self._try_sandbox()
        except CallgateError as error:
            tried = [Finding(part="session", level="failure", message=error.detail)]
        tried += await failures_of(self.database.location)
        if self.sso is not None:
            tried += await self.sso.findings()
        found = await self.quick(afresh=True)
        said = {each.message for each in found}
        found += [each for each in tried if each.message not in said]
        return [*found, *await self.session_tools.findings()]

    async def _database(self) -> Finding:
        try:
            await self.database.row(select(1))
        except Unavailable as error:
            return Finding(part="database", level="failure", message=error.detail)
        return Finding(part="database", level="ok", message="The database answers.")

    async def _try_sandbox(self) -> list[Finding]:
        workspace = find_workspace(self.sessions.bound, DEFAULT_TENANT, None)
        session = Session(new_id("ses"), DEFAULT_TENANT, "doctor", workspace, Mode.PLAN)
        try:
            async with self.sandboxes.use(session):
                missing = await self.authorizer.hook_findings(session)
                trials = _about_trials(await self.authorizer.why_no_trials(session))
        finally:
            await self.sandboxes.release(session)
            if workspace.fresh:
                await self.sandboxes.delete_workspace(workspace)
        message = "A session gets its sandbox and its files."
        return [Finding(part="session", level="ok", message=message), trials, *missing]


def _about_trials(why_not: str | None) -> Finding:
    if why_not is None:
        return Finding(part="trials", level="ok", message="Commands that no rule allows are tried.")
    message = f"Commands that no rule allows ask without a trial. {why_not}"
    return Finding(
        part="trials", level="ok" if why_not == TRIALS_OFF else "warning", message=message
    )
