"""Callgate: judges an agent's tool calls, runs them in a container, and records them."""
