"""Wake-ups after a commit. A signal carries no data: whoever wakes reads the database."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from gateway.core.clock import Deadline

# Timers do not follow the wall clock, so a long wait looks at it this often.
_LOOK_EVERY_S = 1


class Subscription:
    """Subscribe first, then read, then wait: a change in between is not missed."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def wake(self) -> None:
        self._changed.set()

    async def wait(self, timeout_s: float | None = None) -> None:
        """Returns at the next signal or when the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._changed.wait()
        self._changed.clear()

    async def wait_until(self, deadline: Deadline) -> bool:
        """True at the next signal, and False once the deadline has passed."""
        while (remaining_s := deadline.remaining_s) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(remaining_s, _LOOK_EVERY_S)):
                    await self._changed.wait()
                self._changed.clear()
                return True
        return False


class Signals:
    def __init__(self) -> None:
        self.closed = False
        self._listeners: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)

    @contextmanager
    def listen(self, topic: str, listener: Callable[[], None]) -> Iterator[None]:
        self._listeners[topic].append(listener)
        try:
            yield
        finally:
            self._listeners[topic].remove(listener)
            if not self._listeners[topic]:
                del self._listeners[topic]

    @contextmanager
    def subscribe(self, topic: str) -> Iterator[Subscription]:
        subscription = Subscription()
        with self.listen(topic, subscription.wake):
            yield subscription

    def send(self, topic: str) -> None:
        for listener in tuple(self._listeners.get(topic, ())):
            listener()

    def close(self) -> None:
        """Wakes everyone, so that long polls answer before the server stops."""
        self.closed = True
        self.send_all()

    def send_all(self) -> None:
        for topic in tuple(self._listeners):
            self.send(topic)
