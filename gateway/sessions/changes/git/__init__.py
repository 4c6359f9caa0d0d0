"""Applies a change set's repositories to the base, under git's own locks. It blocks."""

from gateway.sessions.changes.git.netting import combined
from gateway.sessions.changes.git.update import Update, updating, without_changed

__all__ = ["Update", "combined", "updating", "without_changed"]
