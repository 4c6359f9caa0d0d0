"""A real OPA for tests."""

import asyncio
import functools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from gateway.permissions.opa.programs import find_opa


@functools.cache
def opa_binary():
    """Callable with or without a running event loop."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, find_opa()).result()


def processes_in(state_dir):
    """The argv, by process id, of the OPA servers and their shells that use this directory."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(state_dir):
                found[int(process.name)] = (process / "cmdline").read_text().split("\0")
    return found
