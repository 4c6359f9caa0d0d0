"""Who may use a session's sandbox: any number at once, or one exclusively."""

import asyncio


class Turns:
    """A shared use never waits for one that is only waiting, so shared uses can nest."""

    def __init__(self) -> None:
        self._users = 0
        self._exclusive = False
        self._left = asyncio.Event()

    async def enter(self, *, exclusively: bool) -> None:
        while self._exclusive or (exclusively and self._users):
            await self._left.wait()
        self._users += 1
        self._exclusive = exclusively

    def leave(self) -> None:
        self._users -= 1
        if not self._users:
            self._exclusive = False
            self._left.set()
            self._left.clear()
