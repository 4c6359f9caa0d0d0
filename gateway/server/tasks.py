"""Work that goes on beside the calls, for as long as its context lasts."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import structlog

from gateway.core.errors import CallgateError

log = structlog.get_logger()


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def repeating(
    chore: Callable[[], Awaitable[None]], every_s: float
) -> AbstractAsyncContextManager[None]:
    """A turn that fails is logged, and the next comes as usual."""

    async def repeat() -> None:
        while True:
            try:
                await chore()
            except CallgateError as error:
                log.warning("chore.postponed", reason=error.detail)
            except Exception:
                log.exception("chore.crashed")
            await asyncio.sleep(every_s)

    return in_background(repeat())
