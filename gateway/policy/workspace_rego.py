"""The Rego in a bound workspace's `.callgate/policies`, where the operator did not name it.

Only its `deny` and `ask` count. A workspace is untrusted, so each such folder has an OPA of its
own, with no outward built-in.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from gateway.core.errors import ConfigError
from gateway.core.health import Finding
from gateway.core.operator_files import WORKSPACE_POLICIES, OperatorFiles
from gateway.core.sessions import Workspace
from gateway.core.values import JsonObject
from gateway.policy.config import OpaConfig
from gateway.policy.opa import Engine, open_engine
from gateway.policy.opa.lint.linter import Vetted, Vetter


@dataclass(frozen=True, slots=True)
class WorkspaceRego:
    files: OperatorFiles
    engines: Mapping[Path, Engine]

    @property
    def revision(self) -> str:
        return " ".join(engine.revision for engine in self.engines.values())

    def engine_for(self, workspace: Workspace) -> Engine | None:
        return self.engines.get(workspace.host_path) if workspace.host_path else None

    def restricts(self, workspace: Workspace, *effects: str) -> bool:
        engine = self.engine_for(workspace)
        return bool(engine and engine.custom_rules.intersection(effects))

    async def objections(
        self, workspace: Workspace, calls: Sequence[JsonObject]
    ) -> list[list[JsonObject]]:
        """For each call's `operator_facts`, in order. Raises Unavailable."""
        engine = self.engine_for(workspace)
        assert engine is not None
        answer = await engine.query("callgate.operator.objections_to_each", {"calls": calls})
        return list(answer.result)

    async def findings(self) -> list[Finding]:
        found = [each for engine in self.engines.values() for each in await engine.findings()]
        for workspace in await asyncio.to_thread(lambda: list(_with_policies(self.files))):
            state = (
                "only its deny and ask apply; name it with --policies for the rest"
                if workspace in self.engines
                else "it is new, and applies from the next start"
            )
            message = f"{workspace / WORKSPACE_POLICIES}: {state}"
            found.append(Finding(part="policies", level="warning", message=message))
        return [each for each in found if each.level != "ok"]


class _PlainFilesVetter(Vetter):
    async def vet(self, folder: Path | None) -> Vetted:
        assert folder is not None
        await asyncio.to_thread(_require_plain_files, folder)
        return await super().vet(folder)


def _require_plain_files(folder: Path) -> None:
    """A link could load any file of the host as data, and a reason could then print it."""
    paths = [folder.parent, folder]
    for path in paths:
        if path.is_symlink() or (path.exists() and not (path.is_file() or path.is_dir())):
            raise ConfigError(
                f"{path} is a link or a special file, which a workspace's Rego may not use. "
                f"Remove it, or start with --policies {folder}."
            )
        if path.is_dir() and path != folder.parent:
            paths += (each for each in path.iterdir() if not each.name.startswith("."))


def _with_policies(files: OperatorFiles) -> Iterator[Path]:
    named = {path.resolve() for path in (files.policies, *files.replaced) if path}
    for workspace in dict.fromkeys(files.workspaces):
        folder = workspace / WORKSPACE_POLICIES
        if folder.is_dir() and folder.resolve() not in named:
            yield workspace


@asynccontextmanager
async def open_workspace_rego(files: OperatorFiles, opa: OpaConfig) -> AsyncIterator[WorkspaceRego]:
    """Raises ConfigError for broken Rego, and Unavailable without OPA."""
    config, engines = OpaConfig(timeout_s=opa.timeout_s), {}
    async with AsyncExitStack() as stack:
        for workspace in await asyncio.to_thread(lambda: list(_with_policies(files))):
            vetter = _PlainFilesVetter((), files.state_dir)
            opening = open_engine(config, files.state_dir, workspace / WORKSPACE_POLICIES, vetter)
            engines[workspace] = await stack.enter_async_context(opening)
        yield WorkspaceRego(files, engines)
