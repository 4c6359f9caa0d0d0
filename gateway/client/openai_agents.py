"""The gateway's tools for the OpenAI Agents SDK. Needs the extra `openai-agents`."""

from typing import Any

from agents import (
    FunctionTool,
    ShellCallOutcome,
    ShellCommandOutput,
    ShellCommandRequest,
    ShellResult,
    ShellTool,
    Tool,
    ToolOutputImage,
    ToolOutputText,
)
from agents.tool_context import ToolContext

from gateway.client.asynchronous import AsyncSession
from gateway.client.tool_lists import may_change_tools, update_tools
from gateway.core.values import JsonObject


async def function_tools(session: AsyncSession) -> list[Tool]:
    """Pass this list itself to the agent, not a copy: it is updated as the session gains tools."""
    tools: list[Tool] = []
    offered: set[str] = set()

    async def refresh() -> None:
        current = [as_tool(each["function"]) for each in await session.tools("openai")]
        update_tools(tools, current, offered)

    def as_tool(definition: JsonObject) -> FunctionTool:
        name = definition["name"]

        async def invoke(context: ToolContext[Any], arguments: str) -> object:
            outcome = await session._attempt(name, arguments)
            if may_change_tools(name):
                await refresh()
            text, url = outcome.result.content, outcome.image_url
            return [ToolOutputText(text=text), ToolOutputImage(image_url=url)] if url else text

        return FunctionTool(
            name,
            definition.get("description", ""),
            definition["parameters"],
            invoke,
            strict_json_schema=False,
        )

    await refresh()
    return tools


def shell_tool(session: AsyncSession) -> ShellTool:
    """OpenAI's own `shell` tool, with each command judged and run as a Bash call."""

    async def execute(request: ShellCommandRequest) -> ShellResult:
        action = request.data.action
        asked = {"commands": action.commands, "timeout_ms": action.timeout_ms}
        block = {"type": "shell_call", "call_id": request.data.call_id, "action": asked}
        entries = (await session.respond(block))["output"]
        outputs = [
            ShellCommandOutput(
                entry["stdout"], entry["stderr"], ShellCallOutcome(**entry["outcome"]), command
            )
            for command, entry in zip(action.commands, entries, strict=True)
        ]
        return ShellResult(outputs, action.max_output_length)

    return ShellTool(executor=execute)
