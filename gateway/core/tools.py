"""A tool call and its result."""

from pydantic import Field

from gateway.core.values import Frozen, JsonObject


class ToolCall(Frozen):
    """A known tool and input that has passed its schema. Absent optional fields stay absent."""

    tool: str
    input: JsonObject


class Image(Frozen):
    media_type: str
    data: str = Field(description="Base64.")


class ToolResult(Frozen):
    content: str = Field(description="Text for the model.")
    is_error: bool = False
    truncated: bool = False
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    blocked_hosts: tuple[str, ...] = ()
    image: Image | None = Field(None, description="Set when Read opened a picture.")
    background_id: str | None = Field(None, description="Set by Bash with `run_in_background`.")

    def with_notes(self, *notes: str) -> "ToolResult":
        """The same result with paragraphs from the gateway after the tool's own text."""
        if not notes:
            return self
        content = "\n\n".join(text for text in (self.content.rstrip("\n"), *notes) if text)
        return self.model_copy(update={"content": content})
