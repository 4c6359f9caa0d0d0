"""The gateway's tools for Microsoft Agent Framework. Needs the extra `agent-framework`."""

from collections.abc import Mapping
from typing import Any

from agent_framework import (
    Content,
    ContextProvider,
    FunctionInvocationContext,
    FunctionTool,
    MiddlewareFailure,
    SessionContext,
)
from pydantic import BaseModel

from gateway.client.asynchronous import AsyncSession
from gateway.client.formats import CallOutcome
from gateway.client.tool_lists import may_change_tools, update_tools
from gateway.core.errors import CallgateError
from gateway.core.values import JsonObject


class _GatewayTool(FunctionTool):
    def _prepare_arguments(self, arguments: BaseModel | Mapping[str, Any] | None) -> JsonObject:
        """Skips the framework's validation. The gateway's own tells the model what was wrong."""
        return dict(arguments or {})


class GatewayTools(ContextProvider):
    """Gives each run the session's tools, and adds those that the session gains during it."""

    def __init__(self, session: AsyncSession) -> None:
        super().__init__("callgate")
        self.session = session

    async def before_run(self, *, context: SessionContext, **rest: Any) -> None:
        context.extend_tools(self.source_id, await self.tools())

    async def tools(self) -> list[FunctionTool]:
        offered: set[str] = set()
        tools = await self._current(offered)
        offered.update(tool.name for tool in tools)
        return tools

    def key_for(self, context: FunctionInvocationContext) -> str | None:
        """The call's idempotency key. Override it if runs are saved and resumed."""
        return None

    async def _current(self, offered: set[str]) -> list[FunctionTool]:
        definitions = await self.session.tools("openai")
        return [self._as_tool(each["function"], offered) for each in definitions]

    def _as_tool(self, definition: JsonObject, offered: set[str]) -> FunctionTool:
        name = definition["name"]

        async def run(_context: FunctionInvocationContext, **_: Any) -> list[Content]:
            # Not from **kwargs, where `_context` would hide a tool argument of the same name.
            arguments = dict(_context.arguments)
            try:
                outcome = await self.session._attempt(name, arguments, self.key_for(_context))
                if may_change_tools(name) and _context.tools is not None:
                    update_tools(_context.tools, await self._current(offered), offered)
            except CallgateError as error:
                # For any other exception the model is told "Function failed", and would retry.
                raise MiddlewareFailure(error.detail) from error
            return contents_of(outcome)

        return _GatewayTool(
            name=name,
            description=definition.get("description", ""),
            input_model=definition["parameters"],
            func=run,
        )


def contents_of(outcome: CallOutcome) -> list[Content]:
    text, image = Content.from_text(outcome.result.content), outcome.result.image
    if image is None or outcome.image_url is None:
        return [text]
    return [text, Content.from_uri(outcome.image_url, media_type=image.media_type)]
