"""Measures what the gateway cannot reach, from containers of its own that run no sandbox's code."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial

from gateway.core.errors import Unavailable
from gateway.core.values import JsonObject
from gateway.sandboxes.backends.base import Attachment, Mount
from gateway.sandboxes.backends.docker.engine import Engine
from gateway.sandboxes.backends.docker.requests import VOLUMES, gauge_request, measuring_request
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.disk.measures import Amount, Space, Usage

# As `disk.walking.measure`, for an image that may have no Python. Without GNU's `find` and an
# `awk`, every file counts as changed. The argument is an age, since the engine has its own clock.
_USAGE = f"""\
cd {VOLUMES}; since=$(($(date +%s) - $1))
if find . -maxdepth 0 -printf '' && awk 'BEGIN {{}}'; then
    find . -mindepth 2 -printf '%b %n %C@ %y\\n' | awk -v since="$since" '
        {{ share = $1 * 512 / ($4 == "d" || $2 < 1 ? 1 : $2); size += share; files++ }}
        $3 >= since {{ new_size += share; new_files++ }}
        END {{ printf "%.0f %.0f %.0f %.0f\\n", size, files, new_size, new_files }}'
else
    size=$(($(du -sk . | cut -f1) * 1024)); files=$(find . | wc -l); echo $size $files $size $files
fi
"""
_SPACE = f"while read -r _; do stat -f -c '%S %a %b %d %c' {VOLUMES} || exit; done"
_LONGEST_LINE = 200
_ANSWER_S = 10
_KEPT_UNUSED_S = 30


async def usage_of(
    engine: Engine, mounts: Sequence[Mount], since_ns: int, config: SandboxConfig
) -> Usage:
    """The mounts' targets are ignored."""
    if not mounts:
        return Usage(Amount(), Amount())
    age_s = math.ceil(max(0, time.time_ns() - since_ns) / 1e9)
    request = measuring_request(mounts, await engine.image(config), _USAGE, str(age_s))
    async with _started(engine, request, "measure") as output:
        size, files, changed_size, changed_files = await _numbers(output, 4)
    return Usage(Amount(size, files), Amount(changed_size, changed_files))


class EngineSpace:
    """Reads the free space of the engine's volumes. Its container runs only while it is asked."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = asyncio.Lock()
        self._running = AsyncExitStack()
        self._gauge: Attachment | None = None
        self._used_at = 0.0

    async def read(self, config: SandboxConfig) -> Space:
        async with self._lock:
            self._used_at = time.monotonic()
            if self._gauge is not None:
                with suppress(Unavailable):  # The engine may have restarted since.
                    return await self._ask(self._gauge)
            await self._stop()
            request = gauge_request(await self._engine.image(config), _SPACE)
            gauge = await self._running.enter_async_context(
                _started(self._engine, request, "gauge")
            )
            return await self._ask(gauge)

    async def close_if_unused(self) -> None:
        if time.monotonic() - self._used_at > _KEPT_UNUSED_S:
            await self.aclose()

    async def aclose(self) -> None:
        async with self._lock:
            await self._stop()

    async def _stop(self) -> None:
        self._gauge = None
        with suppress(Unavailable):  # It exits by itself, now that its input has ended.
            await self._running.aclose()

    async def _ask(self, gauge: Attachment) -> Space:
        self._gauge = None  # Until it has answered, or its next answer would be this one.
        try:
            async with asyncio.timeout(_ANSWER_S):
                await gauge.send(b"\n")
                block, free, total, free_files, total_files = await _numbers(gauge, 5)
        except OSError as error:
            raise Unavailable(f"The engine's free space cannot be read: {error!r}") from error
        self._gauge = gauge
        return Space(Amount(free * block, free_files), Amount(total * block, total_files))


@asynccontextmanager
async def _started(engine: Engine, request: JsonObject, purpose: str) -> AsyncIterator[Attachment]:
    async with engine.job(request, purpose) as job:
        with closing(await engine.attach_stdio(job)) as attachment:
            await engine.call(partial(engine.api.start, job))
            yield attachment


async def _numbers(output: Attachment, count: int) -> list[int]:
    line = b""
    with suppress(OSError):
        while not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
            if not (more := await output.receive()):
                break
            line += more
    if len(words := line.split()) != count or not all(word.isdigit() for word in words):
        raise Unavailable("The engine's disk cannot be measured: the image needs coreutils.")
    return [int(word) for word in words]
