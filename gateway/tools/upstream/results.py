"""Turns an upstream server's answer into a result for the model. No I/O."""

import base64
import json
from collections.abc import Sequence
from typing import Any

from mcp import MCPError, types

from gateway.core.json_limits import MAX_REPLY_VALUES
from gateway.core.tools.call import Image, ToolResult

_MAX_IMAGE_CHARACTERS = 5_000_000
_IMAGE_STARTS = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}


def result_of(answer: types.CallToolResult) -> ToolResult:
    texts, image = [], None
    for block in answer.content:
        match block:
            case types.TextContent(text=text):
                texts.append(text)
            case types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, text=text)):
                texts.append(f"[{uri}]\n{text}")
            case types.EmbeddedResource(resource=resource):
                texts.append(f"[Left out: the binary resource {resource.uri}.]")
            case types.ResourceLink():
                texts.append(f"[{block.name}]({block.uri}) {block.description or ''}".rstrip())
            case types.ImageContent() if image is None and _fits_a_model(block):
                image = Image(media_type=block.mime_type, data=block.data)
            case _:
                texts.append(f"[Left out: a part of the type {block.type}.]")
    if (data := answer.structured_content) is not None and not _repeats(data, texts):
        texts.append(json.dumps(data, ensure_ascii=False))
    content = "\n".join(texts) or ("(a picture)" if image else "(no output)")
    return ToolResult(content=content, is_error=answer.is_error, image=image)


def refusal_of(error: MCPError) -> ToolResult:
    details = "" if error.data is None else f"\n{json.dumps(error.data, ensure_ascii=False)}"
    return ToolResult(content=f"The server refused: {error.message}{details}", is_error=True)


def _repeats(data: Any, texts: Sequence[str]) -> bool:
    """Most servers send their structured result as text too, and a model should read it once."""
    if sum(text.count(mark) for text in texts for mark in ",[{") > MAX_REPLY_VALUES:
        return False  # Parsing them could take far more memory than the reply itself.
    values = [_parsed(text) for text in texts]
    if data in values:
        return True
    # Python's SDK wraps whatever is not an object, and sends a list's items one by one.
    if not (texts and isinstance(data, dict) and data.keys() == {"result"}):
        return False
    return data["result"] in (*texts, *values, texts, values)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _fits_a_model(image: types.ImageContent) -> bool:
    """A model provider rejects every later turn of a conversation that has an invalid image."""
    start = _IMAGE_STARTS.get(image.mime_type)
    if start is None or len(image.data) > _MAX_IMAGE_CHARACTERS:
        return False
    try:
        return base64.b64decode(image.data, validate=True).startswith(start)
    except ValueError:
        return False
