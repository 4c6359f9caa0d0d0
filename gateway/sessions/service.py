"""Opening a session and changing what it may do."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, replace

from gateway.core.api_models import SessionView
from gateway.core.errors import Conflict, Forbidden, InvalidInput
from gateway.core.identity import Principal, Role
from gateway.core.json_limits import weight_of
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import Mode, Session, SessionPolicy
from gateway.core.values import new_id
from gateway.sessions.config import BoundWorkspace
from gateway.sessions.registry import SessionRegistry
from gateway.sessions.request import SessionRequest
from gateway.sessions.workspaces.resolve import find_workspace


@dataclass(frozen=True, slots=True)
class Sessions:
    registry: SessionRegistry
    policy: SessionPolicy
    sandboxes: Sandboxes
    bound: Mapping[str, BoundWorkspace]
    # Each profile's tenants; None means all.
    profiles: Mapping[str, Collection[str] | None]
    # Principals with an egress credential of their own. Anyone who called tools in one of their
    # sessions could leave code there that runs with it.
    credential_holders: Collection[str]
    # Gives the session the id of a pre-started (warm) sandbox, if a suitable one exists.
    take_warm_sandbox: Callable[[Session], Session]
    rejudge_connections: Callable[[str], Awaitable[None]]
    # Raises OverCapacity if the disk cannot take a row of this size for the tenant.
    require_room: Callable[[str, int], Awaitable[None]]

    async def open(self, principal: Principal, request: SessionRequest) -> tuple[SessionView, bool]:
        """The session, and whether it is new."""
        while True:
            if request.name is not None and (
                found := await self.registry.named(principal, request.name)
            ):
                session, view = found
                if not principal.may_enter(session.tenant, session.agents):
                    raise Conflict(
                        "An open session that you may not use has this name. Choose another."
                    )
                request.require_met_by(session)
                return view, False
            if added := await self._add(principal, request):
                return added, True

    async def _add(self, principal: Principal, request: SessionRequest) -> SessionView | None:
        """None if another request has just taken the name."""
        mode, settings, profile = request.mode, request.settings, request.profile
        if profile is not None and not self._offers(profile, principal.tenant):
            raise InvalidInput("profile", f"there is no profile {profile!r}")
        if settings is not None:
            self.policy.check_layer(settings, trusted=principal.role is Role.ADMIN)
        place = find_workspace(self.bound, principal.tenant, request.workspace)
        default = await self.policy.default_mode(place, settings, profile)
        _require_no_widening(principal, mode or default, default)
        session = Session(
            id=new_id("ses"),
            tenant=principal.tenant,
            principal=principal.name,
            workspace=place,
            mode=default,
            settings=settings,
            profile=profile,
            agents=request.agents_for(principal),
            staged=bool(request.staged),
            acts_for=request.people_for(principal),
            acts_for_by_admin=bool(request.acts_for) and principal.role is Role.ADMIN,
        ).joined_by(principal)
        session = _in_mode(session, mode or default)
        await self._require_permitted(session, session.mode)
        await self.require_room(session.tenant, weight_of(settings))
        session = self.take_warm_sandbox(session)
        added = None
        try:
            added = await self.registry.add(session, principal, request)
        finally:
            if added is None:
                await self.sandboxes.release(session)
        return added

    async def find_for_calls(self, principal: Principal, session_id: str) -> Session:
        """Finds a session in which the principal may run calls, and notes that it works there."""
        session = await self.find_for_ending(principal, session_id)
        if session.joined_by(principal) is session:
            return session
        return await self.registry.change(
            session_id, principal.name, lambda stored: stored.joined_by(principal)
        )

    async def find_for_ending(self, principal: Principal, session_id: str) -> Session:
        """An approver may end any of its tenant's sessions, and an agent those that it may use."""
        session = await self.registry.find(principal, session_id)
        borrowed = principal.role is Role.AGENT and principal.name != session.principal
        if borrowed and session.principal in self.credential_holders:
            raise Forbidden(
                f"This session holds credentials for {session.principal} alone. Open your own."
            )
        return session

    async def describe(self, principal: Principal, session_id: str) -> SessionView:
        session = await self.registry.find(principal, session_id)
        view = await self.registry.view(principal, session_id)
        boundary = await self.sandboxes.boundary(session, wake=False)
        progress = self.sandboxes.progress
        waits = {"copying": progress(session_id), "preparing": self.sandboxes.preparing(session_id)}
        return view.model_copy(update={"boundary": boundary, **waits})

    async def set_mode(self, principal: Principal, session_id: str, mode: Mode) -> SessionView:
        await self._require_permitted(await self.registry.find(principal, session_id), mode)

        def switch(session: Session) -> Session:
            _require_no_widening(principal, mode, session.mode)
            return _in_mode(session, mode)

        await self._change(session_id, principal.name, switch)
        return await self.registry.view(principal, session_id)

    async def leave_plan(self, session_id: str, actor: str) -> Session:
        return await self._change(session_id, actor, _out_of_plan)

    async def open_host(self, session_id: str, actor: str, host: str) -> Session:
        def add_host(session: Session) -> Session:
            return replace(session, opened_hosts=tuple(sorted({*session.opened_hosts, host})))

        return await self._change(session_id, actor, add_host)

    def still_offered(self, session: Session) -> bool:
        """False once the config has changed the session's workspace or withdrawn its profile."""
        today = find_workspace(self.bound, session.tenant, session.workspace.name)
        return today.host_path == session.workspace.host_path and (
            session.profile is None or self._offers(session.profile, session.tenant)
        )

    def _offers(self, profile: str, tenant: str) -> bool:
        tenants = self.profiles.get(profile, ())
        return tenants is None or tenant in tenants

    async def _require_permitted(self, session: Session, mode: Mode) -> None:
        if not await self.policy.permits_mode(session, mode):
            raise Forbidden(f"The settings disable the {mode} mode.")

    async def _change(
        self, session_id: str, actor: str, change: Callable[[Session], Session]
    ) -> Session:
        session = await self.registry.change(session_id, actor, change)
        await self.sandboxes.refresh(session)
        await self.rejudge_connections(session_id)
        return session


def _require_no_widening(principal: Principal, wanted: Mode, ceiling: Mode) -> None:
    if principal.role is Role.AGENT and wanted.is_wider_than(ceiling):
        raise Forbidden(
            f"An agent cannot widen the mode from {ceiling} to {wanted}. "
            "An approver can, with PATCH /v1/sessions/{id}."
        )


def _in_mode(session: Session, mode: Mode) -> Session:
    if mode is session.mode:
        return session
    return replace(session, mode=mode, mode_before_plan=session.mode if mode is Mode.PLAN else None)


def _out_of_plan(session: Session) -> Session:
    if session.mode is not Mode.PLAN:
        return session
    return _in_mode(session, session.mode_before_plan or Mode.DEFAULT)
