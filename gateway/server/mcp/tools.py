"""Tool definitions and results in MCP's format, and the two tools that only MCP clients get."""

from typing import Annotated

from mcp import types
from pydantic import BaseModel, ConfigDict, Field

from gateway.core.calls import Call, CallStatus
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.definitions import describe
from gateway.core.tools.spec import Action
from gateway.core.values import JsonObject
from gateway.server.mcp.routes import Id

KEY_ARGUMENT = "idempotency_key"
CALL_META = "callgate/call"
_KEY_SCHEMA = {
    "type": "string",
    "description": "Optional. Calls that share a key run once; a repeat gets the first result.",
}
# Clients run read-only tools in parallel. An upstream server's own hints are never passed on.
_READ_ONLY = {name for name, spec in TOOLS.items() if spec.action is Action.READ}


class _Arguments(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class WaitForCall(_Arguments):
    """Waits for a call that answered with its id because it had not ended, and returns its
    result."""

    call_id: Id
    cancel: bool | None = Field(None, description="Stop or withdraw the call instead.")


class CallTool(_Arguments):
    """Calls a tool that ToolSearch returned, if it has not appeared in your list of tools."""

    tool: str
    input: JsonObject


class KeyArgument(BaseModel):
    """The key is sent as a quoted header, since HTTP strips spaces from both ends of a value."""

    idempotency_key: Annotated[str, Field(max_length=255, pattern=r"^[ -~]+$")] | None = None

    @property
    def headers(self) -> dict[str, str]:
        if self.idempotency_key is None:
            return {}
        escaped = self.idempotency_key.replace("\\", "\\\\").replace('"', '\\"')
        return {"Idempotency-Key": f'"{escaped}"'}


def listed(definitions: list[JsonObject]) -> list[types.Tool]:
    tools = [
        _with_key(each["name"], each["description"], each["inputSchema"]) for each in definitions
    ]
    # Many clients read the list once, and would never see a tool that is loaded later.
    if any(tool.name == "ToolSearch" for tool in tools):
        tools.append(_with_key(CallTool.__name__, *describe(CallTool)))
    description, schema = describe(WaitForCall)
    waiting = types.Tool(name=WaitForCall.__name__, description=description, input_schema=schema)
    return [*tools, waiting]


def _with_key(name: str, description: str, schema: JsonObject) -> types.Tool:
    properties = dict(schema.get("properties", {}))
    properties.setdefault(KEY_ARGUMENT, _KEY_SCHEMA)
    return types.Tool(
        name=name,
        description=description,
        input_schema={**schema, "properties": properties},
        annotations=types.ToolAnnotations(read_only_hint=True) if name in _READ_ONLY else None,
    )


def answer(call: Call) -> types.CallToolResult:
    about = call.model_dump(mode="json", include={"id", "session_id", "status", "approval_id"})
    if call.result is None:
        return types.CallToolResult(content=[_text(_not_ended(call))], _meta={CALL_META: about})
    content: list[types.ContentBlock] = [_text(call.result.content)]
    if image := call.result.image:
        content.append(types.ImageContent(data=image.data, mime_type=image.media_type))
    return types.CallToolResult(
        content=content, is_error=call.result.is_error, _meta={CALL_META: about}
    )


def refusal(reason: str) -> types.CallToolResult:
    return types.CallToolResult(content=[_text(reason)], is_error=True)


def _not_ended(call: Call) -> str:
    state = "is still running"
    if call.status is CallStatus.PENDING_APPROVAL:
        state = f"is waiting for a person to answer the approval {call.approval_id}"
    return (
        f"This call has not ended: it {state}. Do not send it again. "
        f'Use WaitForCall with call_id "{call.id}" to get its result.'
    )


def _text(text: str) -> types.TextContent:
    return types.TextContent(text=text)
