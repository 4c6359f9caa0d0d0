"""Tar archives of a workspace's files, shared by the runner, the gateway and its clients."""

from gateway.sandboxes.archives.folders import pack, unpack

__all__ = ["pack", "unpack"]
