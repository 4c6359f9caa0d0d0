"""Reads and validates Claude Code settings files, and reloads them when they change."""
