"""Kept workspaces: their files in and out, their list, and their end."""
