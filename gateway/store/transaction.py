"""A write transaction, with the events, signals and callbacks that go with its commit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from sqlalchemy import Connection

from gateway.core.events import Event


@dataclass(slots=True)
class Transaction:
    """Work may be rolled back and run again, so it must have no side effect except through this."""

    connection: Connection
    # The lease that it commits under. None on SQLite, where there is one gateway.
    lease: int | None = None
    events: list[Event] = field(default_factory=list)
    topics: list[str] = field(default_factory=list)
    callbacks: list[Callable[[], None]] = field(default_factory=list)

    def record(self, event: Event) -> None:
        """The event commits with the change that it describes, or not at all."""
        self.events.append(event)

    def signal(self, *topics: str) -> None:
        self.topics.extend(topics)

    def after_commit(self, callback: Callable[[], None]) -> None:
        """`callback` runs on the event loop, in commit order, before `Database.write` returns."""
        self.callbacks.append(callback)


class Fence(Protocol):
    """Fencing between replicas. Both methods run on the writer thread, inside the transaction."""

    id: int

    def hold(self, connection: Connection) -> None:
        """Keeps this replica the owner of its sessions until the commit, or raises Unavailable."""

    def tell(self, connection: Connection, topics: Sequence[str]) -> None:
        """Notifies the other replicas of these topics when the transaction commits."""


class EventSink(Protocol):
    def append(self, connection: Connection, events: Sequence[Event]) -> Callable[[], None]:
        """Inserts the events, on the writer thread. Returns a callback to run there on commit."""
