"""Judges the files of an upload or a download. A transfer cannot wait, so an ask stops a file."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.core.grants import GrantSource
from gateway.core.sessions import Session
from gateway.core.tools.call import ToolCall
from gateway.core.workspaces import Objections, TransferredFile
from gateway.policy.analysis import analyse_call
from gateway.policy.authorizer import CallAuthorizer
from gateway.policy.engine import PolicyEngine
from gateway.policy.hooks import Hooks
from gateway.policy.request import PolicyRequest
from gateway.policy.resolved_paths import ResolvedPaths


@dataclass(frozen=True, slots=True)
class TransferAuthorizer:
    """Implements `core.workspaces.PathAuthorizer`."""

    policy: PolicyEngine
    authorizer: CallAuthorizer
    grants: GrantSource

    async def reads_content(self, session: Session) -> bool:
        hooks = await self.authorizer.hooks_of(session)
        return hooks.wants("PreToolUse", "Write") or self.policy.rego_reads_args(session.workspace)

    async def objections(
        self, session: Session, files: Sequence[TransferredFile], transfer_id: str
    ) -> Objections:
        writes = any(file.as_tool and file.call.tool == "Write" for file in files)
        grants = tuple(await self.grants.in_force(session)) if writes else ()
        requests = [
            PolicyRequest(
                session,
                (analyse_call(file.call, session.shell),),
                ResolvedPaths(fixtures=frozenset([file.call.input["file_path"]] * file.no_secret)),
                hook_verdict="skipped",
                grants=grants,
            )
            for file in files
        ]
        found = await self.policy.objections_to(requests, [file.as_tool for file in files])
        hooks = await self.authorizer.hooks_of(session)
        reasons = [
            reason or (await _hooks_say(hooks, session, file.call, transfer_id))
            if file.as_tool
            else reason
            for file, reason in zip(files, found.reasons, strict=True)
        ]
        return Objections(reasons, found.policy_revision)


async def _hooks_say(hooks: Hooks, session: Session, call: ToolCall, call_id: str) -> str | None:
    said = await hooks.pre_tool_use(session, call, call_id)
    if said.verdict in ("deny", "ask"):
        return said.reason or "a hook objects to it"
    return "a hook would rewrite it" if said.rewritten else None
