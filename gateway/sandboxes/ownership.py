"""Which sessions and containers are this replica's to start and to remove. No I/O."""

from collections.abc import Callable

from gateway.core.errors import Unavailable

# Only calls that were already on their way ask after a lost session.
_LOSSES_KEPT = 4096


class Ownership:
    def __init__(self, replica: str, lapsed: Callable[[str], bool]) -> None:
        self.replica = replica
        # Ids of the sessions that sandboxes were started ahead for.
        self.spares: set[str] = set()
        self._lapsed = lapsed
        self._epochs: dict[str, int] = {}
        self._lost: dict[str, None] = {}
        # Each container that this replica attached to and has not yet let go, and its session.
        self._containers: dict[str, str] = {}
        self._given_up: set[str] = set()

    def begin(self, session_id: str, epoch: int) -> None:
        self._lost.pop(session_id, None)
        self._epochs[session_id] = epoch

    def epoch(self, session_id: str) -> int:
        return self._epochs.get(session_id, 0)

    def holds(self, session_id: str) -> bool:
        return session_id not in self._lost and not self._lapsed(session_id)

    def require(self, session_id: str) -> None:
        if not self.holds(session_id):
            raise Unavailable("Another replica has taken over the session.")

    def lose(self, session_id: str) -> None:
        self.forget(session_id)
        self._lost[session_id] = None
        if len(self._lost) > _LOSSES_KEPT:
            del self._lost[next(iter(self._lost))]
        self._given_up.update(name for name, its in self._containers.items() if its == session_id)

    def forget(self, session_id: str) -> None:
        self._epochs.pop(session_id, None)

    def hold(self, container: str, session_id: str) -> None:
        self._containers[container] = session_id
        self._given_up.discard(container)

    def lose_container(self, container: str) -> None:
        """Another replica has attached to it, so the session is that replica's."""
        if session_id := self._containers.get(container):
            self.lose(session_id)
        self.let_go(container)

    def let_go(self, container: str) -> bool:
        """Whether it is this replica's to remove."""
        session_id = self._containers.pop(container, None)
        given_up = container in self._given_up
        self._given_up.discard(container)
        return not given_up and not (session_id and self._lapsed(session_id))
