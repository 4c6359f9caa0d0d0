"""The gateway as an MCP server. It only translates to the /v1 routes, so it decides nothing."""
