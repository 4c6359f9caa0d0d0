"""Kept workspaces: uploads, downloads, listing and deletion."""
