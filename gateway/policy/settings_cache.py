"""The settings in force, compiled for each kind of session and followed as they change."""

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path

import structlog

from gateway.core.bounded import MB, BoundedCache, size_of
from gateway.core.errors import InvalidInput
from gateway.core.fair_share import compute
from gateway.core.sessions import Session, Workspace
from gateway.core.values import JsonObject
from gateway.policy.compiled_settings import CompiledSettings, join_layers
from gateway.policy.opa import OpaRuntime
from gateway.policy.opa.bundle import digest
from gateway.policy.settings.advice import shadowed_domains
from gateway.policy.settings.files import Settings, Stamps, reload_settings, stamp_settings
from gateway.policy.settings.session_layer import (
    read_session_layer,
    session_source,
    user_settings_named,
)
from gateway.policy.settings.user.cache import UserSettingsCache
from gateway.policy.settings.user.loaded import UserSettings
from gateway.policy.settings.user.registry import USER_SETTINGS

# Polling, unlike inotify, sees a swapped symlink and a `.claude` folder that does not exist yet.
_POLL_S = 0.15
# Both count what OPA holds too.
_SHARED_BYTES = 256 * MB
_OWN_BYTES = 128 * MB
_DIGESTS_BYTES = 32 * MB
_LIGHT_CHARACTERS = 4000
_LINGER_S = 2

log = structlog.get_logger()


@dataclass(slots=True)
class _Entry:
    compiled: CompiledSettings
    used_at: float = field(default_factory=time.monotonic)
    session_ids: set[str] = field(default_factory=set)


class SettingsCache:
    def __init__(self, settings: Settings, runtime: OpaRuntime) -> None:
        self.settings = settings
        self._runtime = runtime
        self._users = UserSettingsCache(settings.files.state_dir)
        self._is_open: Callable[[str], bool] | None = None
        # By session: a large layer and its digest, which each stage of a call would work out again.
        self._digests = BoundedCache[str, tuple[JsonObject, str]](_DIGESTS_BYTES)
        self._start_afresh()

    def _start_afresh(self) -> None:
        # Apart, so that no agent can push out what sessions without rules of their own use.
        self._shared = BoundedCache[object, _Entry](_SHARED_BYTES)
        self._own = BoundedCache[object, _Entry](_OWN_BYTES)
        self._compiling: dict[object, asyncio.Task[_Entry]] = {}

    def free_when_ended(self, is_open: Callable[[str], bool]) -> None:
        """From now on, a session's own rules are dropped soon after it ends or moves away."""
        self._is_open = is_open

    async def for_session(self, session: Session) -> CompiledSettings:
        """Raises Unavailable while its user's settings have no valid contents."""
        workspace, layer = session.workspace, session.settings
        own = self._digest_for(session)
        if session.runs_server:
            return (await self._entry(_Wanted(workspace, layer, own, for_server=True))).compiled
        name = layer and layer.get(USER_SETTINGS)
        user = await self._users.in_force(name, workspace.host_path) if name else None
        wanted = _Wanted(workspace, layer, own, session.profile, user)
        entry = await self._entry(wanted)
        if wanted.has_own_rules and self._is_open:
            entry.session_ids.add(session.id)
        return entry.compiled

    async def compiled(
        self, workspace: Workspace, layer: JsonObject | None, profile: str | None
    ) -> CompiledSettings:
        """For a session that is about to open. Raises InvalidInput."""
        text = json.dumps(layer, ensure_ascii=False) if layer else ""
        name = user_settings_named(layer or {})
        user = await self._users.as_saved(name, workspace.host_path) if name else None
        wanted = _Wanted(workspace, layer, _digest_of(text), profile, user, is_new=True)
        return (await self._entry(wanted)).compiled

    def _digest_for(self, session: Session) -> str:
        if not (layer := session.settings):
            return ""
        if (known := self._digests.get(session.id)) and known[0] is layer:
            return known[1]
        found = _digest_of(text := json.dumps(layer, ensure_ascii=False))
        if len(text) > _LIGHT_CHARACTERS:
            self._digests.keep(session.id, (layer, found), 3 * len(text))
        return found

    async def _entry(self, wanted: "_Wanted") -> _Entry:
        """Raises InvalidInput for a broken layer, or if the profile is no longer in the config."""
        key, cache = wanted.key, self._own if wanted.has_own_rules else self._shared
        if (entry := cache.get(key)) is None:
            if (task := (compiling := self._compiling).get(key)) is None:
                task = compiling[key] = asyncio.create_task(self._add(self.settings, wanted, cache))
                task.add_done_callback(lambda _: compiling.pop(key))
                # Whoever waits for it may be gone before it fails.
                task.add_done_callback(lambda done: done.cancelled() or done.exception())
            entry = await asyncio.shield(task)
        entry.used_at = time.monotonic()
        return entry

    async def _add(
        self, settings: Settings, wanted: "_Wanted", cache: BoundedCache[object, _Entry]
    ) -> _Entry:
        def build() -> tuple[CompiledSettings, int]:
            fresh = _join(settings, wanted)
            return fresh, size_of(fresh.paths, fresh.boundary, fresh.sources) + fresh.document.size

        if wanted.is_heavy_with(settings):
            fresh, size = await compute(wanted.workspace.tenant, build)
        else:
            fresh, size = await asyncio.to_thread(build)
        fresh = replace(fresh, document=self._runtime.register(fresh.document))
        return cache.keep(wanted.key, _Entry(fresh), size)

    def _free_ended(self) -> None:
        if (is_open := self._is_open) is None:
            return
        # A session that is opening or closing is not open, but needs its rules for a moment.
        idle_since = time.monotonic() - _LINGER_S
        for key, entry in self._own.items():
            entry.session_ids = set(filter(is_open, entry.session_ids))
            if not entry.session_ids and entry.used_at < idle_since:
                self._own.pop(key)
        for session_id, _ in self._digests.items():
            if not is_open(session_id):
                self._digests.pop(session_id)

    def warnings(self) -> list[str]:
        found = (*self.settings.warnings, *self._shadowed_hosts(), *self._users.problems())
        return list(dict.fromkeys(found))

    async def follow_edits(self, loaded: Stamps, on_change: Callable[[], None]) -> None:
        previous = loaded
        while True:
            await asyncio.sleep(_POLL_S)
            try:
                self._free_ended()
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
            self._start_afresh()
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


@dataclass(slots=True)
class _Wanted:
    workspace: Workspace
    layer: JsonObject | None
    layer_digest: str
    profile: str | None = None
    user: UserSettings | None = None
    for_server: bool = False
    is_new: bool = False

    @property
    def key(self) -> object:
        version = self.user and self.user.version
        return self.workspace.host_path, self.profile, self.layer_digest, version, self.for_server

    @property
    def has_own_rules(self) -> bool:
        return not self.for_server and any(key != USER_SETTINGS for key in self.layer or ())

    def is_heavy_with(self, settings: Settings) -> bool:
        """Each new layer has the operator's rules compiled again with it."""
        if not self.has_own_rules:
            return False
        operators = settings.source(None, self.workspace.host_path).files
        size = sum(len(text) for _, text in operators) + len(json.dumps(self.layer))
        return size > _LIGHT_CHARACTERS


def _digest_of(text: str) -> str:
    return text and sha256(text.encode(errors="surrogatepass")).hexdigest()


def _join(settings: Settings, wanted: _Wanted) -> CompiledSettings:
    workspace, layer, profile = wanted.workspace, wanted.layer, wanted.profile
    user, for_server = wanted.user, wanted.for_server
    if profile and profile not in settings.files.profile_settings:
        raise InvalidInput("profile", f"there is no profile {profile!r} in the config")
    layers = settings.layers(profile, workspace.host_path)
    own = [read_session_layer(layer, is_new=wanted.is_new)] if layer else []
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
