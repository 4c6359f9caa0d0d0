"""Tool calls, and one `ToolSpec` for each built-in tool."""
