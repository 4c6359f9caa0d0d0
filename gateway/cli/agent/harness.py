"""Builds the framework's agent, with its features that use the host or the web turned off."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from agent_framework import (
    Agent,
    ContextWindowCompactionStrategy,
    FunctionInvocationContext,
    FunctionMiddleware,
    background_tasks_running,
    background_tasks_running_message,
    create_harness_agent,
    todos_remaining_message,
)
from agent_framework.openai import OpenAIChatCompletionClient
from openai import AsyncOpenAI

from gateway.cli.agent.briefing import INSTRUCTIONS, Briefing
from gateway.cli.agent.history import History, SavedHistory
from gateway.client import AsyncSession, CallgateError, Mode
from gateway.client.agent_framework import GatewayTools
from gateway.core.calls import Call
from gateway.core.values import JsonObject

MAX_STEPS = 200
MAX_ROUNDS = 10
_WORKER = "worker"
_CALL_ID = "function_call_occurrence_id"
_NO_HOST_OR_WEB_ACCESS: dict[str, Any] = {"disable_file_memory": True, "disable_web_search": True}
# The framework's modes and approvals are advice to the model. The gateway's are enforced.
_LEFT_TO_THE_GATEWAY: dict[str, Any] = {"disable_mode": True, "disable_tool_auto_approval": True}


class Screen(Protocol):
    async def text(self, piece: str) -> None:
        """Shows a piece of the model's streamed reply."""

    async def call(self, tool: str, tool_input: JsonObject, background: bool) -> None: ...

    async def result(self, text: str) -> None: ...

    async def ask(self, call: Call) -> None:
        """Called when a call starts to wait for approval."""


class _SavedTools(GatewayTools):
    """Uses the framework's random call id, saved with the call, as the idempotency key."""

    def __init__(self, session: AsyncSession, history: SavedHistory) -> None:
        super().__init__(session)
        self._history = history

    def key_for(self, context: FunctionInvocationContext) -> str:
        key: str | None = context.metadata.get(_CALL_ID)
        if key is None or key not in self._history.saved_calls:
            raise CallgateError("The model's call was not saved, so it was not sent.")
        return key


class _SaveKey(FunctionMiddleware):
    """Saves the idempotency key of each call that a background agent makes.

    Background agents do not survive the process, so a resumed run uses the keys to find out what
    they did.
    """

    def __init__(self, history: SavedHistory) -> None:
        self._history = history

    async def process(
        self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        self._history.run.background_keys.append(context.metadata[_CALL_ID])
        await self._history.save()
        await call_next()


class _ShowCalls(FunctionMiddleware):
    def __init__(self, screen: Screen, *, background: bool) -> None:
        self._screen = screen
        self._background = background

    async def process(
        self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        await self._screen.call(context.function.name, dict(context.arguments), self._background)
        await call_next()
        if not self._background:
            await self._screen.result("".join(each.text or "" for each in context.result))


def build_agent(
    model: AsyncOpenAI,
    session: AsyncSession,
    history: SavedHistory,
    briefing: Briefing,
    screen: Screen,
) -> Agent[Any]:
    run = history.run
    client = OpenAIChatCompletionClient(
        model=run.model,
        async_client=model,
        function_invocation_configuration={
            "max_iterations": MAX_STEPS,
            "include_detailed_errors": True,
            # A model that edits and then tests in one turn expects them to run in that order.
            "allow_concurrent_invocation": False,
        },
    )
    compaction = ContextWindowCompactionStrategy(
        max_context_window_tokens=run.context_window,
        max_output_tokens=run.context_window // 8,
        preserve_first_user_group=True,
    )
    shared: dict[str, Any] = {
        "harness_instructions": INSTRUCTIONS,
        "before_compaction_strategy": compaction,
        "after_compaction_strategy": compaction,
        **_NO_HOST_OR_WEB_ACCESS,
        **_LEFT_TO_THE_GATEWAY,
    }
    worker = create_harness_agent(
        client,
        name=_WORKER,
        description="Does one self-contained task in the same sandbox, and reports back.",
        disable_todo=True,
        history_provider=History(),
        context_providers=[_SavedTools(session, history)],
        middleware=[briefing, _SaveKey(history), _ShowCalls(screen, background=True)],
        **shared,
    )

    async def has_work_left(**loop: Any) -> bool:
        if background_tasks_running()(**loop):
            return True
        # In plan mode the todos wait for the plan's approval, so prompting again would not help.
        planning = (await session.describe()).mode is Mode.PLAN
        return not planning and await todos_remaining_message(**loop) is not None

    async def what_is_left(**loop: Any) -> str | None:
        return background_tasks_running_message(**loop) or await todos_remaining_message(**loop)

    return create_harness_agent(
        client,
        history_provider=history,
        context_providers=[_SavedTools(session, history)],
        middleware=[briefing, _ShowCalls(screen, background=False)],
        background_agents=[worker],
        loop_should_continue=has_work_left,
        loop_next_message=what_is_left,
        loop_max_iterations=MAX_ROUNDS,
        **shared,
    )
