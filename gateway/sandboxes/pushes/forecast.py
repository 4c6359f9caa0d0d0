"""Foresees whether the proxy will be able to read a `git push`.

The sandbox can prove a forecast wrong, so the proxy asks about any tunnel that opens instead.
"""

import asyncio
from contextlib import suppress

from gateway.core.ports import is_loopback
from gateway.core.pushes import Forecast
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import WORKSPACE_ROOT, Session
from gateway.sandboxes.egress.credentials import Credentials
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.places import Place
from gateway.sandboxes.pushes.remotes import (
    http_origin,
    may_run_a_program,
    push_urls,
    pushes_submodules,
    uses_lfs,
)
from gateway.sandboxes.pushes.service import PushReader


class PushForecasts:
    """Implements `PushForecaster`."""

    def __init__(self, sandboxes: Sandboxes, reader: PushReader, credentials: Credentials) -> None:
        self._sandboxes, self._reader, self._credentials = sandboxes, reader, credentials

    async def forecast(
        self, session: Session, directory: str | None, remote: str | None
    ) -> Forecast | None:
        if directory is not None:
            if (bound := session.workspace.host_path) and f"{directory}/".startswith(f"{bound}/"):
                directory = WORKSPACE_ROOT + directory.removeprefix(str(bound))
            async with self._sandboxes.use(session):
                keeper = self._reader.keeper_of(session.id)
                places = await self._reader.places(session.id)
            if trees := [tree for tree in places if f"{directory}/".startswith(f"{tree}/")]:
                tree = max(trees, key=len)
                urls, forecast = await asyncio.to_thread(
                    keeper.run, _if_read, places[tree], remote, tree, directory
                )
                return forecast if urls and all(map(self._is_read, urls)) else None
            if directory == WORKSPACE_ROOT:
                return None
        if remote and ":" in remote:
            return "unknown" if self._is_read(remote) else None
        return "unknown" if self._credentials.hosts else None

    def _is_read(self, url: str) -> bool:
        if (origin := http_origin(url)) is None or is_loopback(origin[0]):
            return False
        host, port, tls = origin
        return not tls or self._credentials.find(host, port) is not None


def _if_read(
    place: Place, remote: str | None, tree: str, directory: str
) -> tuple[tuple[str, ...], Forecast | None]:
    """Where the push would go, and the forecast if the proxy reads all of those. It blocks."""
    with suppress(Malformed, OSError):
        # LFS uploads its files before the push, so by then it would be too late to ask.
        if (urls := push_urls(place, remote)) and not uses_lfs(place):
            if pushes_submodules(place):
                return urls, "unknown"
            # A folder below the top can be made a repository, with any config.
            if directory != tree or may_run_a_program(place):
                return urls, "hooked"
            return urls, "readable" if tree == WORKSPACE_ROOT else "nested"
    return (), None
