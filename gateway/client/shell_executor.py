"""A Microsoft Agent Framework `ShellExecutor`. Needs the extra `agent-framework`."""

import time
from typing import Self

from agent_framework import Content, FunctionTool, MiddlewareFailure
from agent_framework_tools.shell import ShellCommandError, ShellResult

from gateway.client.asynchronous import AsyncSession
from gateway.client.flows import bash_input
from gateway.core.errors import CallgateError

_DESCRIPTION = (
    "Runs a command in bash, in a sandbox whose project is in /workspace. The working directory "
    "and exported variables carry over to the next command."
)


class GatewayShell:
    """Runs commands in a session that the caller opens and ends."""

    def __init__(self, session: AsyncSession, *, timeout_s: float | None = None) -> None:
        self._session = session
        self._timeout_s = timeout_s

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def start(self) -> None:
        """Does nothing: the gateway starts the sandbox when it is first needed."""

    async def close(self) -> None:
        """Does nothing: whoever opened the session ends it."""

    async def run(self, command: str, *, timeout: float | None = None) -> ShellResult:
        """Runs a command. With `timeout`, one that needs approval raises instead of waiting.

        The framework passes a timeout when it probes for programs at the start of a run.
        """
        bash = bash_input(command, self._timeout_s if timeout is None else timeout)
        if timeout is not None:
            decision = await self._session.check("Bash", bash)
            if decision.verdict == "ask":
                raise ShellCommandError(f"The command needs approval: {decision.reason}")
        began = time.monotonic()
        outcome = await self._session._attempt("Bash", bash)
        output = outcome.as_shell_output()
        return ShellResult(
            stdout=output.stdout,
            stderr=output.stderr,
            exit_code=output.exit_code,
            duration_ms=round((time.monotonic() - began) * 1000),
            truncated=outcome.result.truncated,
            timed_out=output.timed_out,
        )

    def as_function(
        self, *, name: str = "run_shell", description: str | None = None
    ) -> FunctionTool:
        """The tool needs no approval from the framework, since the gateway handles approvals."""

        async def run_shell(command: str) -> list[Content]:
            try:
                result = await self.run(command)
            except CallgateError as error:
                raise MiddlewareFailure(error.detail) from error
            fields = ("stdout", "stderr", "exit_code", "truncated", "timed_out")
            parts = {field: getattr(result, field) for field in fields}
            return [Content.from_text(result.format_for_model(), additional_properties=parts)]

        return FunctionTool(name=name, description=description or _DESCRIPTION, func=run_shell)
