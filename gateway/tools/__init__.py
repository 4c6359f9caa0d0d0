"""The tools that one session is offered: a short catalog, and the rest on demand."""
