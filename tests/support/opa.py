"""A real OPA for tests."""

import asyncio
import functools
from concurrent.futures import ThreadPoolExecutor

from gateway.permissions.opa.programs import find_opa


@functools.cache
def opa_binary():
    """Callable with or without a running event loop."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, find_opa()).result()
