"""Moves git repositories between a base and its copy by meaning, and never as plain files."""

from gateway.sandboxes.sync.git.repositories import FrozenRepositories, Repositories

__all__ = ["FrozenRepositories", "Repositories"]
