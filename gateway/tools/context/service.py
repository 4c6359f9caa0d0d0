"""Gathers a session's context."""

from collections.abc import Mapping
from dataclasses import dataclass

from gateway.core.api_models import ContextPart, SessionContext
from gateway.core.boundary import BoundarySource
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import Session
from gateway.policy.authorizer import CallAuthorizer
from gateway.sandboxes.config import SandboxConfig
from gateway.tools.context import wording
from gateway.tools.context.instructions import project_instructions
from gateway.tools.service import SessionTools


@dataclass(frozen=True, slots=True)
class Contexts:
    policy: BoundarySource
    authorizer: CallAuthorizer
    sandboxes: Sandboxes
    session_tools: SessionTools
    sandbox: SandboxConfig
    profiles: Mapping[str, SandboxConfig]

    async def of(self, session: Session) -> SessionContext:
        boundary = await self.sandboxes.boundary(session)
        catalog = await self.session_tools.catalog(session)
        tools, skills = catalog.about_tools(), catalog.about_skills()
        trials = await self.authorizer.why_no_trials(session) is None
        texts = {
            "mode": wording.about_mode(session.mode, trials=trials, staged=session.staged),
            "mounts": wording.about_mounts(boundary, await self._other_mounts(session)),
            "hosts": wording.about_hosts(boundary, may_request="RequestNetwork" in catalog.own),
            "tools": tools and f"# More tools, which ToolSearch loads\n{tools}",
            "skills": skills and f"# Skills, which Skill loads\n{skills}",
            "instructions": await project_instructions(session, self.authorizer, self.sandboxes),
        }
        parts = [
            ContextPart(name=name, text=text, characters=len(text))
            for name, text in texts.items()
            if text
        ]
        text = "\n\n".join(part.text for part in parts)
        return SessionContext(mode=session.mode, text=text, parts=parts)

    async def _other_mounts(self, session: Session) -> dict[str, bool]:
        rules = await self.policy.boundary_rules(session)
        mounts = self.profiles.get(session.profile or "", self.sandbox).mounts
        return {
            **dict.fromkeys(rules.additional_directories, rules.workspace_read_only),
            **{mount.target: mount.read_only or session.staged for mount in mounts},
        }
