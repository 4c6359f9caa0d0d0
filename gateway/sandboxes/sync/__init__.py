"""Keeps each private copy in step with its bases, and freezes what the sandbox changed."""
