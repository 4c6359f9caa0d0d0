"""Opens a run's session, feeds it requests and commands, and ends it."""

import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from openai import AsyncOpenAI

from gateway.cli.agent.conversation import Conversation
from gateway.cli.agent.history import SavedHistory
from gateway.cli.agent.runs import Run, Runs
from gateway.cli.agent.screen import Terminal
from gateway.cli.agent.slash_commands import run_command
from gateway.cli.copy_meter import CopyMeter
from gateway.cli.output import err, relay, say
from gateway.cli.remote import Remote
from gateway.cli.staging import say_if_waiting
from gateway.client import (
    AsyncCallgate,
    AsyncSession,
    CallgateError,
    InvalidInput,
    Mode,
    NotFound,
    OutcomeUnknown,
    Unavailable,
)

EXIT_TODOS_LEFT, EXIT_INTERRUPTED = 3, 130
_NEW_STAGE = "(But of your staged changes, /workspace has only those that the user has applied.)"
_NEW_SANDBOX = (
    "(The run has resumed in a new sandbox. /workspace is as it was; the working directory, "
    "variables, background jobs and loaded tools are not.)"
)


class AgentShell:
    def __init__(self, runs: Runs, run: Run, gateway: Remote, approver: Remote | None) -> None:
        self._run = run
        self._history = SavedHistory(runs, run)
        self._gateway = gateway
        self._approver = approver
        self._terminal = Terminal(approver)
        self._resources = AsyncExitStack()
        self._notes: list[str] = []

    def run(self, task: str | None, modes: Sequence[Mode]) -> int:
        """Returns the exit code. The event loop is stopped at the prompt, to keep Ctrl-C simple."""
        with asyncio.Runner() as loop:
            try:
                conversation = loop.run(self._open(modes))
                if task is not None or self._run.working:
                    return loop.run(self._handle_line(conversation, task))
                while (line := _prompt()) is not None:
                    try:
                        loop.run(self._handle_line(conversation, line))
                    except InvalidInput as mistake:
                        say(mistake.detail)
                return 0
            except KeyboardInterrupt:
                return EXIT_INTERRUPTED
            finally:
                self._terminal.end_line()
                loop.run(self._resources.__aexit__(*sys.exc_info()))
                if self._run.working:
                    say(f"To go on: callgate agent --run {self._run.id}")

    async def _open(self, modes: Sequence[Mode]) -> Conversation:
        run, enter = self._run, self._resources.enter_async_context
        gate = await enter(_client_for(self._gateway))
        session = await self._session(gate, modes)
        self._terminal.meter = CopyMeter(self._gateway, session.id)
        key = os.environ.get("OPENAI_API_KEY", "").strip() or "none"
        model = await enter(AsyncOpenAI(base_url=run.base_url, api_key=key))
        conversation = Conversation(gate, session, model, self._history, self._terminal)
        await conversation.note_mode()

        async def shut_down(kind: object, error: BaseException | None, trace: object) -> None:
            await conversation.stop_background_agents()
            if not _lost_the_gateway(error):
                with suppress(CallgateError):
                    await conversation.note_mode()

        self._resources.push_async_exit(shut_down)
        say(f"{run.id} in workspace {session.workspace}, {(await session.describe()).mode} mode")
        return conversation

    async def _session(self, gate: AsyncCallgate, modes: Sequence[Mode]) -> AsyncSession:
        """Opens a session, or reattaches to the one that a crash left open.

        Reattaching keeps the shell state and the running calls.
        """
        run, session = self._run, None
        if run.session_id is not None:
            with suppress(NotFound):
                session = await gate.attach(run.session_id, on_approval=self._terminal.ask)
        if session is None:
            notes = [_NEW_SANDBOX, _NEW_STAGE] if run.staged else [_NEW_SANDBOX]
            self._notes = notes if self._history.messages else []
            session = await gate.session(
                run.workspace,
                profile=run.profile,
                staged=run.staged,
                on_approval=self._terminal.ask,
            )
            earlier = (run.mode, Mode.PLAN if run.planning else None)
            modes = [*filter(None, earlier), *modes]

        async def end(kind: object, error: BaseException | None, trace: object) -> None:
            if not _lost_the_gateway(error):
                await session.end()
                if run.staged:
                    say_if_waiting(self._gateway, session.id)

        self._resources.push_async_exit(end)
        run.session_id, run.workspace = session.id, session.workspace
        for mode in modes:
            await self._set_mode(session, mode)
        return session

    async def _set_mode(self, session: AsyncSession, mode: Mode) -> None:
        """Uses the approver's token if there is one, since only an approver may loosen the mode.

        The model's calls are always sent with the agent's token.
        """
        if self._approver is None or mode is Mode.PLAN:
            await session.set_mode(mode)
        else:
            async with _client_for(self._approver) as approver:
                await (await approver.attach(session.id)).set_mode(mode)
        if mode is not Mode.PLAN:
            self._run.mode = mode

    async def _handle_line(self, conversation: Conversation, line: str | None) -> int:
        request = None
        if line is not None:
            if not line.strip():
                raise InvalidInput("task", "it is empty")
            shown, request = await run_command(conversation, line.strip())
            if shown is not None:
                relay(shown.rstrip("\n") + "\n")
            if request is None:
                return 0
        notes, self._notes = self._notes, []
        await conversation.work(request, *notes)
        self._terminal.end_line()
        if await conversation.has_open_todos():
            say("Some todos are still open.")
            return EXIT_TODOS_LEFT
        return 0


def _lost_the_gateway(error: BaseException | None) -> bool:
    """If so, the session is left open, so that the resumed run can find its calls."""
    return isinstance(error, OutcomeUnknown | Unavailable)


def _client_for(remote: Remote) -> AsyncCallgate:
    token = remote.http.headers["Authorization"].removeprefix("Bearer ")
    return AsyncCallgate(str(remote.http.base_url), token)


def _prompt() -> str | None:
    while True:
        if sys.stdin.isatty():
            err.print("callgate> ", style="bold", end="")
        line = sys.stdin.readline()
        if not line or line.strip():
            return line or None
