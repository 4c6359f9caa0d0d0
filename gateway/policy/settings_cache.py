"""The settings in force, compiled for each kind of session and followed as they change."""

import asyncio
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import structlog

from gateway.core.bounded import MB, BoundedCache
from gateway.core.errors import InvalidInput
from gateway.core.sessions import Session, Workspace
from gateway.core.values import JsonObject
from gateway.policy.compiled_settings import CompiledSettings, join_layers
from gateway.policy.opa import OpaRuntime
from gateway.policy.opa.bundle import digest
from gateway.policy.settings.advice import shadowed_domains
from gateway.policy.settings.files import Settings, Stamps, reload_settings, stamp_settings
from gateway.policy.settings.session_layer import read_session_layer, session_source
from gateway.policy.settings.user.cache import UserSettingsCache
from gateway.policy.settings.user.loaded import UserSettings
from gateway.policy.settings.user.registry import USER_SETTINGS

# Polling, unlike inotify, sees a swapped symlink and a `.claude` folder that does not exist yet.
_POLL_S = 0.15
_COMPILED_BYTES = 64 * MB

log = structlog.get_logger()


class SettingsCache:
    def __init__(self, settings: Settings, runtime: OpaRuntime) -> None:
        self.settings = settings
        self._runtime = runtime
        self._compiled = BoundedCache[object, CompiledSettings](_COMPILED_BYTES)
        self._users = UserSettingsCache(settings.files.state_dir)

    async def for_session(self, session: Session) -> CompiledSettings:
        """Raises Unavailable while its user's settings have no valid contents."""
        workspace, layer = session.workspace, session.settings
        if session.runs_server:
            return await self._compile(workspace, layer, None, None, for_server=True)
        name = layer and layer.get(USER_SETTINGS)
        user = await self._users.in_force(name, workspace.host_path) if name else None
        return await self._compile(workspace, layer, session.profile, user)

    async def compiled(
        self, workspace: Workspace, layer: JsonObject | None, profile: str | None
    ) -> CompiledSettings:
        """For a session that is about to open. Raises InvalidInput."""
        name = layer and layer.get(USER_SETTINGS)
        user = await self._users.as_saved(name, workspace.host_path) if name else None
        return await self._compile(workspace, layer, profile, user)

    async def _compile(
        self,
        workspace: Workspace,
        layer: JsonObject | None,
        profile: str | None,
        user: UserSettings | None,
        *,
        for_server: bool = False,
    ) -> CompiledSettings:
        """Raises InvalidInput if the profile is no longer in the config."""
        settings, cache = self.settings, self._compiled
        own = json.dumps(layer) if layer else None
        key = (workspace.host_path, profile, own, user and user.version, for_server)
        compiled = cache.get(key)
        if compiled is None:
            fresh = await asyncio.to_thread(
                _join, settings, workspace, layer, profile, user, for_server
            )
            document = self._runtime.register(fresh.document)
            compiled = cache.get(key) or cache.keep(key, replace(fresh, document=document))
        return compiled

    def warnings(self) -> list[str]:
        found = (*self.settings.warnings, *self._shadowed_hosts(), *self._users.problems())
        return list(dict.fromkeys(found))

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
                if await self._users.follow_edits():
                    on_change()
            except Exception:
                log.exception("settings.not_followed")

    def _adopt(self, fresh: Settings, on_change: Callable[[], None]) -> None:
        changed = fresh.digest != self.settings.digest
        self.settings = fresh
        for problem in fresh.problems:
            log.error("settings.refused", problem=problem)
        if changed:
            self._compiled = BoundedCache(_COMPILED_BYTES)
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
    user: UserSettings | None,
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
    files, sources = settings.files, [settings.source(profile, workspace.host_path)]
    if user:
        sources.append(user.carried)
        layers += user.layers(_writable(settings))
        files = replace(files, user_settings=tuple(user.reading.stamps))
    if layer:
        sources.append(session_source(layer))
    return replace(
        join_layers([*layers, *own], workspace, files),
        sources=tuple(sources),
        digest=digest(json.dumps([(each.kind, each.files) for each in sources if each.files])),
        scope=digest(json.dumps([str(workspace.host_path), profile, layer or None, for_server])),
    )


def _writable(settings: Settings) -> list[Path]:
    """The host's folders that the sandboxes of any session can change."""
    layers = (each.layer for each in settings.passed.values())
    others = (Path(folder) for layer in layers for folder in layer.additional_directories)
    return [*settings.files.workspaces, *settings.files.writable_sources, *others]
