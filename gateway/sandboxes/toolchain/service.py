"""Gives each session its image and tools, and reports on what is being installed."""

import asyncio
import math
import posixpath
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from gateway.core.boundary import BoundaryRules, BoundarySource
from gateway.core.copies import EntrySource
from gateway.core.errors import CallgateError, Unavailable
from gateway.core.health import Finding
from gateway.core.identity import DEFAULT_TENANT
from gateway.core.operator_files import OperatorFiles, sandbox_path
from gateway.core.sessions import Mode, Session, Workspace
from gateway.core.text import visible
from gateway.core.values import new_id
from gateway.sandboxes.backends.base import Backend, Mount
from gateway.sandboxes.backends.volumes import Volumes
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.toolchain import images
from gateway.sandboxes.toolchain.advice import about_venv, advice, missing_program
from gateway.sandboxes.toolchain.detection import Detected, detect
from gateway.sandboxes.toolchain.environment import variables
from gateway.sandboxes.toolchain.recipes import Recipe
from gateway.sandboxes.toolchain.reports import (
    describe,
    failure_of,
    failure_of_required,
    progress_of,
)
from gateway.sandboxes.toolchain.store import Install, Store
from gateway.sandboxes.toolchain.survey import Survey
from gateway.sandboxes.toolchain.tools import RIPGREP, RUNNER_PYTHON, Tool, listed

# A sandbox could otherwise fill the disk, by pinning one version after another.
_MOST_INSTALLS = 32
_NO_GLIBC = (
    "The sandbox's image has no glibc, which conda-forge's programs need. Put Python 3.9 or later "
    "in the image and remove sandbox.packages, or use an image such as Debian's."
)


@runtime_checkable
class Equippable(Protocol):
    """A backend that builds images, and whose containers can be given this machine's tools."""

    # The engine's processor, as `uname -m` names it.
    machine: str

    def add_recipe(self, recipe: Recipe) -> None:
        """From now on `recipe.image_name` may be a config's image."""

    async def lacks(self, config: SandboxConfig) -> Collection[str]:
        """Which of `python`, `rg` and `glibc` the image does not have."""

    async def carry_tools(
        self, mounts: Sequence[Mount], tools: Collection[str], config: SandboxConfig
    ) -> Sequence[Mount]:
        """Given the store's mounts, returns ones that have these of its folders, on the engine."""


@dataclass(slots=True)
class Equipment:
    """What one session's sandbox starts with. Only `env` changes while it runs."""

    # With the image that was chosen.
    config: SandboxConfig
    # The store's, and the same as the engine needs them.
    store_mounts: Sequence[Mount] = ()
    mounts: Sequence[Mount] = ()
    # The runner's.
    python: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    # No sandbox starts without these.
    required: Sequence[Tool] = ()
    supplied: Sequence[Tool] = ()
    # Empty if nothing is detected for this session.
    surveys: Sequence[Survey] = ()
    installs: Sequence[Install] = ()
    # Whether the image is there, and `store_mounts` and the tools that it lacks are known.
    prepared: bool = False
    # What `env` was worked out from, and when a failed install is next due.
    hooks: Sequence[str] | None = None
    generation: int = -1
    retry_at: float = math.inf
    # The failed installs that the model has been told of.
    told: set[Tool] = field(default_factory=set)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Toolchains:
    def __init__(
        self,
        backend: Backend,
        volumes: Volumes,
        config: SandboxConfig,
        files: OperatorFiles,
        entry: EntrySource,
    ) -> None:
        self._backend = backend
        self._engine = backend if isinstance(backend, Equippable) else None
        self._volumes = volumes
        self._files = files
        self._entry = entry
        machine = self._engine.machine if self._engine else ""
        self._store = Store(
            config.toolchain_folder, config.package_channel, machine, config.min_free_mb
        )
        self._sessions: dict[str, Equipment] = {}
        # Whether the gateway is unready without each: it is not, if only a profile needs the tool.
        self._required: dict[Tool, bool] = {}
        # By the Dockerfile or the workspace that they are about.
        self._remarks: dict[Path, Finding] = {}
        # The tools that each workspace has asked for.
        self._had: dict[Path, set[Tool]] = {}
        self._starting: list[asyncio.Task[None]] = []

    def start(self, config: SandboxConfig, source: BoundarySource) -> None:
        """Prepares in the background for the first sessions. Meanwhile a finding is pending."""

        async def prepare(folder: Path | None) -> None:
            workspace = Workspace(DEFAULT_TENANT, DEFAULT_TENANT, folder)
            session = Session(new_id("ses"), DEFAULT_TENANT, "gateway", workspace, Mode.PLAN)
            with suppress(CallgateError):  # The findings say why, and a call tries again.
                rules = await source.boundary_rules(session)
                await self.equip(session, rules, config, running=False)

        folders = (self._files.workspaces or [None]) if self._engine else []
        self._starting = [asyncio.create_task(prepare(each)) for each in folders]

    def of(self, session: Session, config: SandboxConfig) -> Equipment:
        return self._sessions.get(session.id) or Equipment(config)

    def is_current(self, session: Session, rules: BoundaryRules) -> bool:
        """Whether `equip` would change nothing. Every call asks."""
        own = self._sessions.get(session.id)
        return (
            own is not None
            and own.generation == self._store.generation
            and own.hooks == rules.hook_commands
            and not own.lock.locked()
            and time.monotonic() < own.retry_at
            and all(survey.is_current for survey in own.surveys)
        )

    async def equip(
        self, session: Session, rules: BoundaryRules, config: SandboxConfig, *, running: bool
    ) -> None:
        """Waits for the session's image and tools. A `running` sandbox keeps its image."""
        own = self._sessions.get(session.id)
        if own is None or not (running or own.lock.locked()):
            chosen = await self._choose(session, rules, config)
            # Calls that come together share one, and so do those that choose the same image.
            own = self._sessions.get(session.id)
            if own is None or own.config != chosen.config:
                own = self._sessions[session.id] = chosen
        async with own.lock:
            own.generation = -1
            detected = await asyncio.to_thread(_detect, own.surveys, session, rules.hook_commands)
            self._want(own, detected.tools, session)
            if not (running and own.prepared):
                await self._prepare_image(own)
                self._want(own, detected.tools, session)
            for install in own.installs:
                # Nothing waits for a second try at a tool that the sandbox can do without.
                if install.tool in own.required or not install.failure:
                    await install.ended.wait()
                if install.tool in own.required and not install.ready:
                    raise Unavailable(failure_of_required(install))
            ready = [(each.tool, each.target) for each in own.installs if each.ready]
            await self._carry(own, [posixpath.basename(target) for _, target in ready])
            own.python = next((f"{at}/bin/python3" for t, at in ready if t == RUNNER_PYTHON), None)
            own.env = {**variables([x for x in ready if x[0] != RUNNER_PYTHON]), **detected.env}
            failed = [each.retry_at for each in own.installs if not (each.ready or each.pending)]
            own.retry_at = min(failed, default=math.inf)
            own.hooks, own.generation = rules.hook_commands, self._store.generation

    def detect_no_more(self, session_id: str) -> None:
        """For a session that is ending, which should not wait for a tool that it will never use."""
        if own := self._sessions.get(session_id):
            own.surveys = ()

    def progress(self, session_id: str) -> str | None:
        own = self._sessions.get(session_id)
        if own is None or not own.lock.locked():
            return None
        pending = [each for each in own.installs if each.pending]
        return progress_of(pending[0]) if pending else "Preparing the sandbox's image"

    def take_notices(self, session_id: str) -> list[str]:
        """Each tool that failed, once. A command may otherwise use the image's version unawares."""
        if (own := self._sessions.get(session_id)) is None:
            return []
        failed = [x for x in own.installs if x.failure and not x.ready and x.tool not in own.told]
        own.told.update(each.tool for each in failed)
        return [f"{failure_of(each)} The sandbox runs without it." for each in failed]

    def advice(self, session_id: str, output: str) -> str | None:
        """For a command's output that says that a program was not found."""
        program, own = missing_program(output), self._sessions.get(session_id)
        if program is None or own is None:
            return about_venv(output)
        failed = {x.tool.packages[0]: x.failure for x in own.installs if x.failure and not x.ready}
        can_install = self._engine is not None
        return advice(program, can_install=can_install, detects=bool(own.surveys), failed=failed)

    def findings(self) -> list[Finding]:
        for tool in self._required:
            self._store.want(tool)  # While the gateway is not ready, no call comes to try again.
        found = describe(self._store.installs.values(), self._required)
        if not all(task.done() for task in self._starting) and not any(x.pending for x in found):
            message = "Preparing the sandbox"
            found.append(Finding(part="toolchain", level="ok", message=message, pending=True))
        return [*found, *self._remarks.values()]

    def keep_only(self, session_ids: Collection[str]) -> None:
        self._sessions = {
            key: own
            for key, own in self._sessions.items()
            if key in session_ids or own.lock.locked()
        }

    async def aclose(self) -> None:
        for task in self._starting:
            task.cancel()
        await asyncio.gather(*self._starting, return_exceptions=True)
        await self._store.aclose()

    async def _choose(
        self, session: Session, rules: BoundaryRules, config: SandboxConfig
    ) -> Equipment:
        if self._engine is None:
            return Equipment(config)
        if recipe := await self._recipe(session, config):
            self._engine.add_recipe(recipe)
            config = config.model_copy(update={"image": recipe.image_name})
        own = Equipment(config, required=[listed(config.packages)] if config.packages else [])
        if config.detect_toolchain and not config.image and (top := session.workspace.host_path):
            stage = await self._stage(session, rules, config)
            own.surveys = [Survey(each) for each in (stage, top) if each]
        return own

    async def _stage(
        self, session: Session, rules: BoundaryRules, config: SandboxConfig
    ) -> Path | None:
        if not session.staged:
            return None
        find = self._volumes.find_bases
        try:
            return (await asyncio.to_thread(find, session, rules, config))[0].folder
        except OSError as error:
            raise Unavailable(f"The workspace cannot be read: {error.strerror}.") from error

    async def _recipe(self, session: Session, config: SandboxConfig) -> Recipe | None:
        source = config.dockerfile or session.workspace.host_path
        if config.image or source is None:
            return None
        choose = images.from_dockerfile if config.dockerfile else images.from_devcontainer
        try:
            choice = await asyncio.to_thread(choose, source, self._files)
        except Unavailable as error:
            # Not a failure, or the gateway would stay unready once the file had been trusted.
            self._remarks[source] = Finding(part="toolchain", level="warning", message=error.detail)
            raise
        self._remarks.pop(source, None)
        if message := choice.warning:
            self._remarks[source] = Finding(part="toolchain", level="warning", message=message)
        if choice.recipe and (hidden := await self._hidden_in(choice.recipe, session)):
            message = (
                f"The sandbox's Dockerfile copies {visible(hidden)}, which the rules hide. Add it "
                "to .dockerignore, and trust the image again."
            )
            self._remarks[source] = Finding(part="toolchain", level="warning", message=message)
            raise Unavailable(message)
        return choice.recipe

    async def _hidden_in(self, recipe: Recipe, session: Session) -> str | None:
        """A file in the image that this session may not read."""
        on_host = [(recipe.context or Path()) / name for name in recipe.files]
        paths = [sandbox_path(session.workspace, path) or str(path) for path in on_host]
        private = (str(p) for p in on_host if any(map(p.is_relative_to, self._files.private)))
        hidden: list[str] = []
        if paths:
            rules = await self._entry.entry_rules(session)
            hidden += await rules.hidden(paths, ())
            hidden += await rules.labels.lacking(paths) if rules.labels else ()
        return min((*hidden, *private), default=None)

    async def _prepare_image(self, own: Equipment) -> None:
        await self._backend.prepare(own.config)
        lacking = await self._engine.lacks(own.config) if self._engine and own.config.image else ()
        if "python" in lacking and RUNNER_PYTHON not in own.required:
            own.required = [*own.required, RUNNER_PYTHON]
        if "glibc" in lacking and own.required:
            raise Unavailable(_NO_GLIBC)
        wants_rg = "rg" in lacking and "glibc" not in lacking and own.config.detect_toolchain
        own.supplied = [RIPGREP] if wants_rg else []
        if own.required or own.supplied or own.surveys:
            with suppress(OSError):  # Each install then fails, and says why.
                own.store_mounts = await asyncio.to_thread(self._store.mounts)
        own.prepared = True

    async def _carry(self, own: Equipment, tools: Sequence[str]) -> None:
        if self._engine and own.store_mounts:
            try:
                own.mounts = await self._engine.carry_tools(own.store_mounts, tools, own.config)
            except OSError as error:
                raise Unavailable(
                    f"The installed tools cannot be read: {error.strerror}."
                ) from error

    def _want(self, own: Equipment, detected: Sequence[Tool], session: Session) -> None:
        for tool in own.required:
            self._required[tool] = self._required.get(tool) or session.profile is None
        named = {name for tool in own.required if tool.whole for name in tool.packages}
        own.installs = installs = [self._store.want(tool) for tool in own.required]
        place = session.workspace.host_path or Path()
        had = self._had.setdefault(place, set())
        for tool in (it for it in (*detected, *own.supplied) if it.packages[0] not in named):
            if tool in had or len(had) < _MOST_INSTALLS:
                had.add(tool)
                installs.append(self._store.want(tool))
            else:
                message = visible(
                    f"{place} has asked for {_MOST_INSTALLS} tools, and gets no more."
                )
                self._remarks[place] = Finding(part="toolchain", level="warning", message=message)


def _detect(surveys: Sequence[Survey], session: Session, hooks: Sequence[str]) -> Detected:
    if not surveys or (top := session.workspace.host_path) is None:
        return Detected()
    scripts = [text for survey in surveys for text in survey.scripts(hooks, top)]
    return detect([file for survey in surveys for file in survey.files()], (*hooks, *scripts))
