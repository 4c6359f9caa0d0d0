"""Folders with a SKILL.md: instructions that a model loads when it needs them."""
