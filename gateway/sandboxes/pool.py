"""The warm pool: sandboxes that are started ahead, each for a session that does not exist yet."""

import json
from collections import deque
from dataclasses import dataclass, replace

from gateway.core.boundary import BoundarySource
from gateway.core.sessions import Session
from gateway.core.values import new_id
from gateway.sandboxes.launcher import Launcher
from gateway.sandboxes.session_sandbox import SessionSandbox
from gateway.sandboxes.session_sandboxes import SessionSandboxes
from gateway.sandboxes.state import SandboxStates


@dataclass(frozen=True, slots=True)
class SessionTemplate:
    """A kind of session. A spare suits only one kind, as mounts and labels are fixed at start."""

    session: Session
    fresh_workspace: bool

    @property
    def key(self) -> tuple[object, ...]:
        session = self.session
        workspace = None if self.fresh_workspace else session.workspace
        settings = json.dumps(session.settings, sort_keys=True)
        return session.tenant, session.principal, workspace, session.mode, session.profile, settings

    def new_session(self) -> Session:
        session = replace(self.session, id=new_id("ses"))
        if not self.fresh_workspace:
            return session
        name = session.workspace.name.replace(self.session.id, session.id)
        name = name if session.id in name else session.id
        return replace(session, workspace=replace(session.workspace, name=name))


class WarmPool:
    """Keeps up to `sandbox.pool_size` spares, all made from one template."""

    def __init__(
        self,
        sandboxes: SessionSandboxes,
        states: SandboxStates,
        launcher: Launcher,
        rules: BoundarySource,
    ) -> None:
        self.spares: deque[Session] = deque()
        self._sandboxes = sandboxes
        self._states = states
        self._launcher = launcher
        self._rules = rules
        self._size = launcher.config.pool_size
        self._template: SessionTemplate | None = None
        self._last_miss: tuple[object, ...] | None = None

    def take(self, wanted: SessionTemplate) -> Session:
        """Returns the wanted session, with a spare's id and workspace if one suits it."""
        # A spare's stage would be a clone of the workspace as it was some time ago.
        if not self._size or wanted.session.staged:
            return wanted.session
        spare = None
        if self._template and self._template.key == wanted.key:
            self._last_miss = None
            spare = self.spares.popleft() if self.spares else None
        else:
            # One odd session does not empty the pool, but two of the same kind in a row do.
            repeated, self._last_miss = self._last_miss == wanted.key, wanted.key
            if self._template is None or repeated:
                self.discard_all()
                self._template = wanted
        self._fill(self._template)
        if spare is None:
            return wanted.session
        self._states.claim(spare.id)
        if sandbox := self._sandboxes.get(spare.id):
            sandbox.take_notice()  # A restart before the session began is no news to its model.
        return replace(wanted.session, id=spare.id, workspace=spare.workspace)

    def restart_if_stopped(self, spare: SessionSandbox) -> None:
        if spare.running is None and self._states.free_slots > len(self.spares):
            self._launcher.spawn(self._warm(spare))

    def discard_all(self) -> None:
        fresh = self._template is not None and self._template.fresh_workspace
        while self.spares:
            self._launcher.spawn(self._discard(self.spares.pop(), fresh_workspace=fresh))

    def _fill(self, template: SessionTemplate) -> None:
        """Leaves as many slots free as the pool's size, for sessions of other kinds."""
        count = min(self._size - len(self.spares), self._states.free_slots - self._size)
        for _ in range(count):
            self.spares.append(session := template.new_session())
            self._states.reserve(session.id)
            self._launcher.spawn(self._warm(self._sandboxes.open(session)))

    async def _warm(self, spare: SessionSandbox) -> None:
        # Not before the image is ready, or stopping the gateway would wait for the build.
        findings = [*await self._launcher.backend.findings(), *self._launcher.toolchains.findings()]
        if not any(each.level == "failure" or each.pending for each in findings):
            rules = await self._rules.boundary_rules(spare.session)
            await self._launcher.equip(spare.session, rules, running=spare.running is not None)
            await spare.ensure(await self._rules.boundary_rules(spare.session))
            await spare.update_copy()

    async def _discard(self, spare: Session, *, fresh_workspace: bool) -> None:
        await self._sandboxes.release(spare.id)
        if fresh_workspace:
            await self._sandboxes.delete_workspace(spare.workspace)
