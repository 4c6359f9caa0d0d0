"""Containers, their mounts, and the channel to the runner inside."""
