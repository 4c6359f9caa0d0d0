"""The gateway as an MCP server. It translates to the /v1 routes and makes no policy decisions."""
