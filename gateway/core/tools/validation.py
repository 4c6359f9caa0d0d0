"""Turns what a model sent into a call that every later step can trust the shape of."""

from pydantic import ValidationError

from gateway.core.errors import InvalidInput
from gateway.core.json_limits import MAX_FIELDS
from gateway.core.near_misses import closest
from gateway.core.text import shorten
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.call import ToolCall
from gateway.core.tools.dialects import DIALECTS
from gateway.core.values import JsonObject


def validate_call(tool: str, raw_input: JsonObject) -> ToolCall:
    """Raises InvalidInput, naming the field. A null optional field counts as absent."""
    if tool not in TOOLS and tool not in DIALECTS:
        raise InvalidInput("tool", _unknown_tool(tool))
    if len(raw_input) > MAX_FIELDS:
        raise InvalidInput("input", f"it has {len(raw_input):,} fields, which no tool takes")
    try:
        if tool in DIALECTS:
            tool, raw_input = DIALECTS[tool](raw_input)
        checked = TOOLS[tool].input.model_validate(raw_input)
    except ValidationError as error:
        raise invalid_input(error, "input") from None
    return ToolCall(tool=tool, input=checked.model_dump(by_alias=True, exclude_none=True))


def invalid_input(error: ValidationError, *parents: str) -> InvalidInput:
    first = error.errors(include_url=False, include_input=False)[0]
    field = ".".join((*parents, *map(str, first["loc"])))
    return InvalidInput(shorten(field, 200), first["msg"].removeprefix("Value error, "))


def _unknown_tool(tool: str) -> str:
    name = shorten(tool, 80)
    close = closest(name.title(), TOOLS, 0.6)
    usual = (name for name, spec in TOOLS.items() if not (spec.is_loader or spec.on_request))
    advice = f"did you mean {close}?" if close else f"the tools are {', '.join(usual)}"
    return f"there is no tool {name!r}; {advice}"
