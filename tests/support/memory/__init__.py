"""A sandbox backend for tests that starts no container and no process.

Its sandboxes are objects in memory that speak the runner's wire protocol, so the manager, the
launcher, the channel and the mount plans are all the real ones. Their files are those in the
temporary folders that a container would have mounted. It isolates nothing, so it cannot test the
boundary. tests/sandboxes/backends/test_in_memory.py holds it to what a real sandbox does.
"""
