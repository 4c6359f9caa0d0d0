"""Runs work where a workspace's files are: in this process, or in another over a stream."""
