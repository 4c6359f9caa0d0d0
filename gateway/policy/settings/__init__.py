"""Claude Code settings files: read, checked, and followed as they change."""
