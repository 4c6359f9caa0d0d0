"""Adopts or removes the containers that another replica, or an earlier run of this one, left."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

import structlog

from gateway.core.boundary import BoundarySource
from gateway.core.errors import CallgateError
from gateway.core.sessions import Session
from gateway.sandboxes.backends.base import SESSION_LABEL, SPARE_LABEL, Container
from gateway.sandboxes.launcher import Launcher
from gateway.sandboxes.session_sandboxes import SessionSandboxes
from gateway.sandboxes.state import SandboxStates

log = structlog.get_logger()
# Given session ids, returns those that have ended or that no replica knows.
EndedAmong = Callable[[Collection[str]], Awaitable[Collection[str]]]


class Sweeper:
    def __init__(
        self,
        sandboxes: SessionSandboxes,
        states: SandboxStates,
        launcher: Launcher,
        rules: BoundarySource,
    ) -> None:
        self._sandboxes = sandboxes
        self._states = states
        self._launcher = launcher
        self._rules = rules
        # The sessions that the last sweep took for ended.
        self._seemed_dead: set[str] = set()

    async def adopt(self, session: Session, epoch: int) -> None:
        earlier = self._sandboxes.get(session.id)
        if not self._states.owns(session.id) or (earlier and earlier.record.lost):
            await self._sandboxes.abandon(session.id)  # Drops what an earlier lease left here.
        self._states.adopt(session.id, epoch)
        await self._take_over(session, await self._launcher.backend.list(session.id))

    async def sweep(self, owned: Mapping[str, Session], ended: EndedAmong | None) -> None:
        launcher, volumes = self._launcher, self._launcher.volumes
        homes = await volumes.sessions_with_homes()
        # By session id. Clean-up jobs have no session, and are listed under "".
        containers: dict[str, list[Container]] = {}
        for found in await launcher.backend.list():
            containers.setdefault(found.labels.get(SESSION_LABEL, ""), []).append(found)
        await asyncio.gather(
            *(self._take_over(owned[each], containers[each]) for each in containers.keys() & owned)
        )
        others = {*homes, *containers} - {*owned, *self._sandboxes.ids()}
        candidates = {each for each in others if not self._is_in_use(containers.get(each, ()))}
        dead = candidates.intersection(await ended(candidates - {""})) if ended else others
        dead |= candidates & {""}
        dead -= self._sandboxes.ids()
        unused = [found.name for each in dead for found in containers.get(each, ())]
        await asyncio.gather(*map(launcher.remove_unused, unused))
        # Between two containers, another replica's spare looks just like an ended session. So a
        # home that could be a spare's goes only at the second sweep that finds it so.
        doubtful = (dead & homes) - self._seemed_dead if ended else set()
        self._seemed_dead = dead
        dead = dead - {each for each in doubtful if _could_be_spare(containers.get(each, ()))}
        for session_id in dead & homes:
            await volumes.delete_home(session_id)
        if others == dead:  # Otherwise another replica could be using any of the workspaces.
            sessions = (*owned.values(), *(sandbox.session for sandbox in self._sandboxes))
            await volumes.drop_empty_workspaces({session.workspace for session in sessions})

    def _is_in_use(self, containers: Sequence[Container]) -> bool:
        """Whether one is a clean-up job or another replica's spare. The database has neither."""
        own = self._states.replica
        return any(
            (each.running or each.starting)
            and (SESSION_LABEL not in each.labels or each.labels.get(SPARE_LABEL, own) != own)
            for each in containers
        )

    async def _take_over(self, session: Session, containers: Sequence[Container]) -> None:
        """Adopts the newest running container and removes the rest. The newest is listed first."""
        for found in containers:
            if self._states.tracks(found.name) or not self._states.owns(session.id):
                continue
            if not (found.running and await self._try_to_adopt(session, found)):
                await self._launcher.remove_unused(found.name)

    async def _try_to_adopt(self, session: Session, found: Container) -> bool:
        """Returns whether to keep the container: it was adopted, or it is another replica's."""
        sandbox = None
        try:
            rules = await self._rules.boundary_rules(session)
            sandbox = self._sandboxes.open(session)
            if self._states.has_container(session.id):
                return False
            if await asyncio.shield(self._launcher.spawn(sandbox.adopt(rules, found))):
                return True
        except CallgateError as error:
            log.warning("sandbox.not_adopted", session_id=session.id, reason=error.detail)
        return not self._states.owns(session.id) or (sandbox is not None and sandbox.record.lost)


def _could_be_spare(containers: Sequence[Container]) -> bool:
    return all(SPARE_LABEL in each.labels for each in containers)
