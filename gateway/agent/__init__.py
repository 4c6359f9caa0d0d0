"""A ready agent on Microsoft Agent Framework's harness. Needs the extra `agent`."""
