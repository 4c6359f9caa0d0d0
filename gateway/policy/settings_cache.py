"""The settings in force, compiled for each kind of session and followed as they change."""

import asyncio
import json
from collections.abc import Callable, Iterator
from dataclasses import replace

import structlog

from gateway.core.errors import InvalidInput
from gateway.core.sessions import Session, Workspace
from gateway.core.values import JsonObject
from gateway.policy.compiled_settings import CompiledSettings, join_layers
from gateway.policy.opa import OpaRuntime
from gateway.policy.settings.advice import shadowed_domains
from gateway.policy.settings.files import Settings, Stamps, reload_settings, stamp_settings
from gateway.policy.settings.session_layer import read_session_layer

# Polling, unlike inotify, sees a swapped symlink and a `.claude` folder that does not exist yet.
_POLL_S = 0.15
_MAX_COMPILED = 256

log = structlog.get_logger()


class SettingsCache:
    def __init__(self, settings: Settings, runtime: OpaRuntime) -> None:
        self.settings = settings
        self._runtime = runtime
        self._compiled: dict[object, CompiledSettings] = {}

    async def for_session(self, session: Session) -> CompiledSettings:
        workspace, layer = session.workspace, session.settings
        if session.runs_server:
            return await self.compiled(workspace, layer, None, for_server=True)
        return await self.compiled(workspace, layer, session.profile)

    async def compiled(
        self,
        workspace: Workspace,
        layer: JsonObject | None,
        profile: str | None,
        *,
        for_server: bool = False,
    ) -> CompiledSettings:
        """Raises InvalidInput if the profile is no longer in the config."""
        settings, cache = self.settings, self._compiled
        key = (workspace.host_path, profile, json.dumps(layer) if layer else None, for_server)
        compiled = cache.pop(key, None)
        if compiled is None:
            fresh = await asyncio.to_thread(_join, settings, workspace, layer, profile, for_server)
            document = self._runtime.register(fresh.document)
            compiled = cache.get(key) or replace(fresh, document=document, digest=settings.digest)
        cache[key] = compiled
        if len(cache) > _MAX_COMPILED:
            del cache[next(iter(cache))]
        return compiled

    def warnings(self) -> list[str]:
        return list(dict.fromkeys((*self.settings.warnings, *self._shadowed_hosts())))

    async def follow_edits(self, loaded: Stamps, on_change: Callable[[], None]) -> None:
        previous = loaded
        while True:
            await asyncio.sleep(_POLL_S)
            try:
                seen = await asyncio.to_thread(stamp_settings, self.settings.files)
                # Reload only after two polls agree, so that a half-saved file is not read.
                if seen == previous and seen != loaded:
                    fresh = await asyncio.to_thread(reload_settings, self.settings)
                    if await asyncio.to_thread(stamp_settings, fresh.files) == seen:
                        loaded = seen
                        self._adopt(fresh, on_change)
                previous = seen
            except Exception:
                log.exception("settings.not_followed")

    def _adopt(self, fresh: Settings, on_change: Callable[[], None]) -> None:
        changed = fresh.digest != self.settings.digest
        self.settings = fresh
        for problem in fresh.problems:
            log.error("settings.refused", problem=problem)
        if changed:
            self._compiled = {}
            log.info("settings.loaded", warnings=self.warnings())
            on_change()

    def _shadowed_hosts(self) -> Iterator[str]:
        files = self.settings.files
        for profile in (None, *files.profile_settings):
            for workspace in files.workspaces or (None,):
                layers = self.settings.layers(profile, workspace)
                allowed = (rule for layer in layers for rule in layer.allow)
                denied = [rule for layer in layers for rule in layer.deny]
                for allow, deny in shadowed_domains(allowed, denied).items():
                    yield (
                        f"{allow.source}: {allow.text} can never apply, because {deny.text} in "
                        f"{deny.source} wins; an unlisted host is refused without any deny rule"
                    )


def _join(
    settings: Settings,
    workspace: Workspace,
    layer: JsonObject | None,
    profile: str | None,
    for_server: bool,
) -> CompiledSettings:
    if profile and profile not in settings.files.profile_settings:
        raise InvalidInput("profile", f"there is no profile {profile!r} in the config")
    layers = settings.layers(profile, workspace.host_path)
    own = [read_session_layer(layer)] if layer else []
    if for_server:
        # An MCP server has its own allowlist. Of the agents' rules, only denied hosts apply to it.
        denied = tuple(rule for each in layers for rule in each.deny if rule.subject == "host")
        layers, own = [], [replace(each, deny=denied, hides_secrets=False) for each in own]
    return join_layers([*layers, *own], workspace, settings.files)
