"""The Rego in a bound workspace's `.callgate/policies`, unless `--policies` names that folder.

Only its `deny`, `ask` and `labels` apply. A workspace is untrusted, so each such folder gets its
own OPA process, and may not use the built-ins that reach outside the policy, such as `http.send`.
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
from gateway.policy.opa import OpaRuntime, open_runtime
from gateway.policy.opa.lint.linter import Linter, LintResult


@dataclass(frozen=True, slots=True)
class WorkspaceRego:
    files: OperatorFiles
    runtimes: Mapping[Path, OpaRuntime]

    def runtime_for(self, workspace: Workspace) -> OpaRuntime | None:
        return self.runtimes.get(workspace.host_path) if workspace.host_path else None

    def restricts(self, workspace: Workspace, *verdicts: str) -> bool:
        runtime = self.runtime_for(workspace)
        return bool(runtime and runtime.custom_rules.intersection(verdicts))

    async def answers(
        self, workspace: Workspace, calls: Sequence[JsonObject], history: JsonObject
    ) -> list[JsonObject]:
        """The `objections` and `labels` for each call's `operator_facts`. Raises Unavailable."""
        runtime = self.runtime_for(workspace)
        assert runtime is not None
        answer = await runtime.query(
            "callgate.workspace.answers",
            {"calls": calls, "history": history},
            tenant=workspace.tenant,
        )
        return list(answer.result)

    async def findings(self) -> list[Finding]:
        found = [each for runtime in self.runtimes.values() for each in await runtime.findings()]
        for workspace in await asyncio.to_thread(lambda: list(_with_policies(self.files))):
            state = (
                "only its deny, ask and labels apply; pass it with --policies to apply the rest"
                if workspace in self.runtimes
                else "this folder is new, and applies once the gateway is restarted"
            )
            message = f"{workspace / WORKSPACE_POLICIES}: {state}"
            found.append(Finding(part="policies", level="warning", message=message))
        return [each for each in found if each.level != "ok"]


class _PlainFilesLinter(Linter):
    async def lint(self, folder: Path | None) -> LintResult:
        assert folder is not None
        await asyncio.to_thread(_require_plain_files, folder)
        return await super().lint(folder)


def _require_plain_files(folder: Path) -> None:
    """A symlink could load any file on the host as data, which a deny reason could then reveal."""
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
    config, runtimes = OpaConfig(timeout_s=opa.timeout_s), {}
    async with AsyncExitStack() as stack:
        for workspace in await asyncio.to_thread(lambda: list(_with_policies(files))):
            linter = _PlainFilesLinter((), files.state_dir)
            opening = open_runtime(config, files.state_dir, workspace / WORKSPACE_POLICIES, linter)
            runtimes[workspace] = await stack.enter_async_context(opening)
        yield WorkspaceRego(files, runtimes)
