"""MCP servers behind the gateway. Only `client` and `stdio` import the SDK, which is slow."""
