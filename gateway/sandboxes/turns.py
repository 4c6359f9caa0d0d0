"""Who may use a session's sandbox: any number at once, or one exclusively."""

import asyncio
import time


class Turns:
    """A shared use never waits for one that is only waiting, so shared uses can nest."""

    def __init__(self) -> None:
        self._users = 0
        self._exclusive = False
        self._left = asyncio.Event()
        self.last_taken = 0.0

    @property
    def taken(self) -> bool:
        return self._users > 0

    async def enter(self, *, exclusively: bool) -> None:
        while self._exclusive or (exclusively and self._users):
            await self._left.wait()
        self._users += 1
        self._exclusive = exclusively
        self.last_taken = time.monotonic()

    def leave(self) -> None:
        self._users -= 1
        if not self._users:
            self._exclusive = False
            self._left.set()
            self._left.clear()
