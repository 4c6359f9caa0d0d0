"""Turns path rules and the files on disk into bind mounts and masks, and watches for changes."""
