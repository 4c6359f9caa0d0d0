"""Sessions and the workspaces that they work in."""
