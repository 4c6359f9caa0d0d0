"""Names each policy revision, and has it recorded before a decision cites it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gateway.core.bounded import MB, BoundedCache, memoized
from gateway.core.errors import InvalidInput, Unavailable
from gateway.core.revisions import Revision, RevisionRecorder
from gateway.core.sessions import Session, ShellState
from gateway.policy.compiled_settings import CompiledSettings
from gateway.policy.opa import OpaRuntime
from gateway.policy.opa.bundle import digest
from gateway.policy.settings.user.registry import USER_SETTINGS
from gateway.policy.workspace_rego import WorkspaceRego

# Forgetting one only costs a repeated event.
_KEPT_BYTES = 2 * MB


class Revisions:
    """A *scope* is the sessions of one tenant that the same files and layers apply to."""

    def __init__(
        self,
        runtime: OpaRuntime,
        found: WorkspaceRego,
        settings_of: Callable[[Session], Awaitable[CompiledSettings]],
    ) -> None:
        self._runtime = runtime
        self._found = found
        self._settings_of = settings_of
        self._recorder: RevisionRecorder | None = None
        self._id = memoized(_KEPT_BYTES)(self._compute_id)
        self._recording = asyncio.Lock()
        # By scope: the revision that the log last showed for it, and when that is due again.
        self._latest = BoundedCache[tuple[str, str], tuple[str, float]](_KEPT_BYTES)
        # By tenant and revision: when it is due again.
        self._recorded = BoundedCache[tuple[str, str], float](_KEPT_BYTES)
        # A stand-in for each kind of session seen so far, with no settings of its own.
        self._followed = BoundedCache[object, Session](_KEPT_BYTES)

    def record_with(self, recorder: RevisionRecorder) -> None:
        self._recorder = recorder
        self._id = memoized(_KEPT_BYTES)(self._compute_id)

    def id_of(self, host_path: Path | None, settings_digest: str) -> str:
        own = self._own_rego(host_path)
        return self._id(self._runtime.revision, own.revision if own else "", settings_digest)

    async def cite(self, session: Session, compiled: CompiledSettings) -> str:
        """The revision at the moment of the call, once it is in the log. Raises Unavailable."""
        revision = self.id_of(compiled.host_path, compiled.digest)
        scope = (session.tenant, compiled.scope)
        if self._recorder is None or self._is_latest(scope, revision):
            return revision
        # Taken before anything is awaited, since an edit may replace the Rego meanwhile.
        taken = self._take(revision, session, compiled)
        async with self._recording:
            if not self._is_latest(scope, revision):
                await self._record(self._recorder, taken, scope, session)
        return revision

    async def record_edit(self) -> None:
        """So that the log shows a revision even if no decision is made under it."""
        for _, session in self._followed.items():
            # The next decision records it, or fails.
            with suppress(Unavailable, InvalidInput):
                await self.cite(session, await self._settings_of(session))

    async def _record(
        self, recorder: RevisionRecorder, taken: Revision, scope: tuple[str, str], session: Session
    ) -> None:
        current, due = await self._settings_of(session), time.monotonic() + recorder.renew_s
        if self.id_of(current.host_path, current.digest) == taken.id:
            before, _ = self._latest.get(scope) or (None, 0)
            await recorder.record(replace(taken, previous=None if before == taken.id else before))
            self._latest.keep(scope, (taken.id, due))
            self._follow(session)
        elif time.monotonic() < (self._recorded.get((taken.tenant, taken.id)) or 0):
            # A call that began before an edit must not make it look as if the edit was reverted.
            return
        else:
            await recorder.record(taken)
            self._latest.keep(scope, (taken.id, due))
        self._recorded.keep((taken.tenant, taken.id), due)

    def _is_latest(self, scope: tuple[str, str], revision: str) -> bool:
        latest, due = self._latest.get(scope) or (None, 0)
        return latest == revision and time.monotonic() < due

    def _take(self, revision: str, session: Session, compiled: CompiledSettings) -> Revision:
        bundle, own = self._runtime.bundle, self._own_rego(compiled.host_path)
        sources = [bundle.built_in.as_source("built_in"), bundle.operator.as_source("rego")]
        sources += [own.bundle.operator.as_source("workspace_rego")] if own else []
        sources = [each for each in (*sources, *compiled.sources) if each.files]
        has_layer = any(each.kind == "session_settings" for each in sources)
        return Revision(
            revision,
            tuple(sources),
            session.tenant,
            principal=(session.opener or session.principal) if has_layer else None,
            workspace=session.workspace.name if compiled.host_path else None,
            profile=session.profile,
            rego_digest=bundle.revision,
        )

    def _follow(self, session: Session) -> None:
        if not session.runs_server:
            user = (session.settings or {}).get(USER_SETTINGS)
            kind = (session.tenant, session.workspace.host_path, session.profile, user)
            own = {USER_SETTINGS: user} if user else None
            plain = replace(session, settings=own, shell=ShellState())
            self._followed.keep(kind, plain)

    def _own_rego(self, host_path: Path | None) -> OpaRuntime | None:
        return self._found.runtimes.get(host_path) if host_path else None

    def _compute_id(self, *digests: str) -> str:
        """Keyed, or whoever reads the redacted text could test guesses at what was redacted."""
        sign = self._recorder.sign if self._recorder else digest
        return sign(f"revision:{digests}")[:16]
