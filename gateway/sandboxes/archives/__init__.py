"""Tar archives of a workspace's files, for the runner, the gateway and its clients alike."""

from gateway.sandboxes.archives.folders import pack, unpack

__all__ = ["pack", "unpack"]
