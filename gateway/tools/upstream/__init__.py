"""Upstream MCP servers. The SDK is slow to import, so only `client` and `stdio` import it."""
