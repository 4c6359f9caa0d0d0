"""The `SessionDisk` of sessions that each have a claim of their own."""

from gateway.sandboxes.disk.measures import Amount, Usage


class ClaimDisk:
    """The size of a session's claim is its limit, which the storage enforces."""

    elsewhere = None

    async def space(self) -> None:
        return None

    async def usage(self, session_id: str, since_ns: int) -> Usage:
        return Usage(Amount(), Amount())

    async def clear(self, session_id: str, *, copy: bool) -> None:
        """The claim goes when the session is released."""

    async def free_a_cache(self) -> bool:
        return False
