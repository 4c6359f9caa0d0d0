"""The state of every session and container on this replica, and how each may change. No I/O.

`TRANSITIONS` lists every legal change, and `SandboxStates` is the only class that makes one. The
rest of the package reports events to it and does the I/O that the new state calls for.

The usual path of a container is:

    STARTING or ADOPTING -> READY -> (STALE) -> STOPPING -> REMOVING -> REMOVED

The table and `SandboxStates` together guarantee that:

- A session has at most one container that takes calls.
- A container that is stale or stopped never takes calls again.
- A container that was in service when its session went to another replica is never removed here.
- A container counts towards `sandbox.max_live` only while its state is in `HOLDS_SLOT`.
"""

from collections.abc import Callable, Mapping
from enum import StrEnum, auto
from typing import Generic, TypeVar, cast

from gateway.core.errors import OverCapacity, Unavailable


class SessionState(StrEnum):
    SPARE = auto()  # In the warm pool. The session does not exist in the database yet.
    OPEN = auto()
    ENDED = auto()  # It has ended, or the gateway is stopping. No container starts for it.
    LOST = auto()  # Another replica owns it now.
    LOST_AND_ENDED = auto()


class State(StrEnum):
    """The state of a container."""

    STARTING = auto()
    ADOPTING = auto()  # This replica is attaching to a container that was already running.
    READY = auto()
    STALE = auto()  # Its mounts are out of date. Running calls may finish, and no new one starts.
    FENCED = auto()  # Its session is another replica's, but this replica is still attached.
    STOPPING = auto()  # Its runner is killing its processes and reporting interrupted calls.
    REMOVING = auto()
    LEFTOVER = auto()  # Removing it failed, and will be retried.
    REMOVED = auto()
    DETACHED = auto()  # This replica let go of it without removing it.


class StateEvent(StrEnum):
    # These happen to a session.
    RESERVE = auto()  # The warm pool made up its id.
    CLAIM = auto()  # A new session took it from the warm pool.
    ADOPT = auto()  # This replica acquired its lease.
    END = auto()
    # This happens to a session, and then to each of its containers.
    LOSE = auto()
    # These happen to a container.
    SUCCEED = auto()  # The starting, adopting, stopping or removing is done.
    FAIL = auto()
    OUTDATE = auto()
    STOP = auto()
    RETRY = auto()


TRANSITIONS: Mapping[tuple[SessionState | State, StateEvent], SessionState | State] = {
    (SessionState.OPEN, StateEvent.RESERVE): SessionState.SPARE,
    (SessionState.OPEN, StateEvent.CLAIM): SessionState.OPEN,
    (SessionState.OPEN, StateEvent.ADOPT): SessionState.OPEN,
    (SessionState.OPEN, StateEvent.END): SessionState.ENDED,
    (SessionState.OPEN, StateEvent.LOSE): SessionState.LOST,
    (SessionState.SPARE, StateEvent.CLAIM): SessionState.OPEN,
    (SessionState.SPARE, StateEvent.ADOPT): SessionState.SPARE,
    (SessionState.SPARE, StateEvent.END): SessionState.ENDED,
    (SessionState.SPARE, StateEvent.LOSE): SessionState.LOST,
    (SessionState.ENDED, StateEvent.RESERVE): SessionState.ENDED,
    (SessionState.ENDED, StateEvent.CLAIM): SessionState.ENDED,
    (SessionState.ENDED, StateEvent.ADOPT): SessionState.ENDED,
    (SessionState.ENDED, StateEvent.END): SessionState.ENDED,
    (SessionState.ENDED, StateEvent.LOSE): SessionState.LOST_AND_ENDED,
    (SessionState.LOST, StateEvent.CLAIM): SessionState.LOST,
    (SessionState.LOST, StateEvent.ADOPT): SessionState.OPEN,
    (SessionState.LOST, StateEvent.END): SessionState.LOST_AND_ENDED,
    (SessionState.LOST, StateEvent.LOSE): SessionState.LOST,
    (SessionState.LOST_AND_ENDED, StateEvent.CLAIM): SessionState.LOST_AND_ENDED,
    (SessionState.LOST_AND_ENDED, StateEvent.ADOPT): SessionState.ENDED,
    (SessionState.LOST_AND_ENDED, StateEvent.END): SessionState.LOST_AND_ENDED,
    (SessionState.LOST_AND_ENDED, StateEvent.LOSE): SessionState.LOST_AND_ENDED,
    # A start or an adoption that is under way when its session is lost goes on, and then fails.
    (State.STARTING, StateEvent.SUCCEED): State.READY,
    (State.STARTING, StateEvent.FAIL): State.REMOVING,
    (State.STARTING, StateEvent.LOSE): State.STARTING,
    (State.ADOPTING, StateEvent.SUCCEED): State.READY,
    (State.ADOPTING, StateEvent.FAIL): State.DETACHED,
    (State.ADOPTING, StateEvent.LOSE): State.ADOPTING,
    # In service.
    (State.READY, StateEvent.OUTDATE): State.STALE,
    (State.READY, StateEvent.STOP): State.STOPPING,
    (State.READY, StateEvent.LOSE): State.FENCED,
    (State.STALE, StateEvent.OUTDATE): State.STALE,
    (State.STALE, StateEvent.STOP): State.STOPPING,
    (State.STALE, StateEvent.LOSE): State.FENCED,
    # Fencing: no path leads from here to REMOVING.
    (State.FENCED, StateEvent.OUTDATE): State.FENCED,
    (State.FENCED, StateEvent.STOP): State.DETACHED,
    (State.FENCED, StateEvent.LOSE): State.FENCED,
    (State.DETACHED, StateEvent.SUCCEED): State.DETACHED,
    # On the way out. Once a removal has begun, it is finished whoever owns the session.
    (State.STOPPING, StateEvent.SUCCEED): State.REMOVING,
    (State.STOPPING, StateEvent.LOSE): State.DETACHED,
    (State.REMOVING, StateEvent.SUCCEED): State.REMOVED,
    (State.REMOVING, StateEvent.FAIL): State.LEFTOVER,
    (State.REMOVING, StateEvent.LOSE): State.REMOVING,
    (State.LEFTOVER, StateEvent.RETRY): State.REMOVING,
    (State.LEFTOVER, StateEvent.LOSE): State.LEFTOVER,
}

ATTACHED = frozenset({State.READY, State.STALE, State.FENCED})
HOLDS_SLOT = ATTACHED | {State.STARTING, State.ADOPTING}
FINAL = frozenset({State.REMOVED, State.DETACHED})

_LOST = frozenset({SessionState.LOST, SessionState.LOST_AND_ENDED})
# How many sessions are remembered in each of these states. Only a call that was already in flight
# asks about such a session, and it must not start a new sandbox.
_REMEMBERED = {SessionState.ENDED: 1024, SessionState.LOST: 4096, SessionState.LOST_AND_ENDED: 4096}
_TAKEN_OVER = "Another replica has taken over the session."

AnyState = TypeVar("AnyState", SessionState, State)


class IllegalTransition(Exception):
    """The gateway has a bug: it reported an event that cannot happen in the current state."""


def next_state(state: AnyState, event: StateEvent) -> AnyState:
    if (state, event) not in TRANSITIONS:
        raise IllegalTransition(f"{event.name} cannot happen in the state {state.name}")
    return cast(AnyState, TRANSITIONS[state, event])


class _Record(Generic[AnyState]):
    """Anyone may read a record's state. Only `SandboxStates` changes it."""

    def __init__(self, state: AnyState) -> None:
        self._state: AnyState = state

    @property
    def state(self) -> AnyState:
        return self._state


class SessionRecord(_Record[SessionState]):
    """A session under one lease.

    A session that is lost and adopted again gets a new record, so that work which began under the
    old lease stays fenced off.
    """

    def __init__(self, session_id: str, state: SessionState) -> None:
        super().__init__(state)
        self.id = session_id
        self._epoch = 0

    @property
    def lost(self) -> bool:
        return self._state in _LOST


class ContainerRecord(_Record[State]):
    def __init__(self, name: str, state: State, session: SessionRecord | None) -> None:
        super().__init__(state)
        self.name = name
        # None for a container that a sweep found and only removes.
        self.session = session
        self._stale_reason = ""

    @property
    def stale_reason(self) -> str:
        return self._stale_reason


class SandboxStates:
    """Implements `backends.base.Ownership`.

    `lapsed` says whether this replica's lease on a session has expired, even if no other replica
    has taken the session yet.
    """

    def __init__(self, replica: str, max_live: int, lapsed: Callable[[str], bool]) -> None:
        self.replica = replica
        self._max_live = max_live
        self._lapsed = lapsed
        self._sessions: dict[str, SessionRecord] = {}
        # A gateway with no replicas adopts nothing, so a session that is new here counts as open.
        self._first_state = SessionState.OPEN
        # The ids of the sessions in each state that has a limit, oldest first.
        self._history: dict[SessionState, dict[str, None]] = {state: {} for state in _REMEMBERED}
        # By name. A container is dropped when it reaches a final state.
        self._containers: dict[str, ContainerRecord] = {}

    # Questions about sessions

    def epoch(self, session_id: str) -> int:
        session = self._sessions.get(session_id)
        return session._epoch if session else 0

    def owns(self, session_id: str) -> bool:
        session = self._sessions.get(session_id)
        return self.holds(session) if session else not self._lapsed(session_id)

    def holds(self, session: SessionRecord) -> bool:
        """Whether this record's lease is still in force."""
        return session._state not in _LOST and not self._lapsed(session.id)

    def require_held(self, session: SessionRecord) -> None:
        if session._state in _LOST or self._lapsed(session.id):
            raise Unavailable(_TAKEN_OVER)

    def require_open(self, session: SessionRecord) -> None:
        if session.lost:
            raise Unavailable(_TAKEN_OVER)
        if session.state is SessionState.ENDED:
            raise Unavailable("The session has ended, or the gateway is stopping.")

    # Events of sessions

    def open(self, session_id: str) -> SessionRecord:
        """Raises Unavailable unless this replica may run a sandbox for the session."""
        if not self.owns(session_id):
            raise Unavailable(_TAKEN_OVER)
        session = self._session(session_id)
        self.require_open(session)
        return session

    def reserve(self, session_id: str) -> None:
        self._move_session(self._session(session_id), StateEvent.RESERVE)

    def claim(self, session_id: str) -> None:
        self._move_session(self._session(session_id), StateEvent.CLAIM)

    def adopt(self, session_id: str, epoch: int) -> None:
        session = self._session(session_id)
        if session.lost:
            session = self._sessions[session_id] = SessionRecord(session_id, session.state)
        self._move_session(session, StateEvent.ADOPT)
        session._epoch = epoch

    def end(self, session_id: str) -> None:
        self._move_session(self._session(session_id), StateEvent.END)

    def lose(self, session_id: str) -> None:
        session = self._session(session_id)
        self._move_session(session, StateEvent.LOSE)
        session._epoch = 0
        for container in self._containers_of(session_id):
            self._move(container, StateEvent.LOSE)

    def shut_down(self) -> None:
        """Ends every session, including any that is first seen later."""
        self._first_state = SessionState.ENDED
        for session in tuple(self._sessions.values()):
            # Ending one may have pushed another out of the history.
            if session.id in self._sessions:
                self._move_session(session, StateEvent.END)

    # Questions about containers

    @property
    def free_slots(self) -> int:
        return self._max_live - sum(each.state in HOLDS_SLOT for each in self._containers.values())

    def tracks(self, name: str) -> bool:
        return name in self._containers

    def has_container(self, session_id: str) -> bool:
        """Whether one is starting, being adopted or attached."""
        return any(each.state in HOLDS_SLOT for each in self._containers_of(session_id))

    def is_removing(self, session_id: str) -> bool:
        """Whether a container of the session is on its way out, or could not be removed."""
        return any(each.state not in HOLDS_SLOT for each in self._containers_of(session_id))

    def leftovers(self) -> list[str]:
        return [name for name, each in self._containers.items() if each.state is State.LEFTOVER]

    # Events of containers

    def begin_start(self, session: SessionRecord, name: str) -> ContainerRecord:
        self.require_open(session)
        self.require_held(session)
        if self.free_slots <= 0:
            raise OverCapacity(
                f"All {self._max_live} sandboxes are in use: end a session, "
                "or raise sandbox.max_live.",
                retry_after_s=5,
            )
        return self._add(ContainerRecord(name, State.STARTING, session))

    def begin_adoption(self, session: SessionRecord, name: str) -> ContainerRecord:
        """The container is already running, so `sandbox.max_live` does not refuse it."""
        self.require_open(session)
        return self._add(ContainerRecord(name, State.ADOPTING, session))

    def begin_removal(self, name: str) -> ContainerRecord | None:
        """For a container that a sweep found, or a leftover. None if other work has it in hand."""
        container = self._containers.get(name)
        if container is None:
            return self._add(ContainerRecord(name, State.REMOVING, None))
        if container.state is not State.LEFTOVER:
            return None
        self._move(container, StateEvent.RETRY)
        return container

    def report(self, container: ContainerRecord, event: StateEvent) -> None:
        """The lease is checked at the two points where it matters: entering service, and removal.

        Raises Unavailable, and changes nothing, if a container would enter service without it.
        """
        if event is StateEvent.SUCCEED and (session := container.session):
            if container.state in (State.STARTING, State.ADOPTING):
                self.require_held(session)
            elif container.state is State.STOPPING and not self.holds(session):
                self._move(container, StateEvent.LOSE)
        self._move(container, event)

    def outdate(self, container: ContainerRecord, reason: str) -> None:
        self._move(container, StateEvent.OUTDATE)
        container._stale_reason = reason

    def _session(self, session_id: str) -> SessionRecord:
        if session_id not in self._sessions:
            self._sessions[session_id] = SessionRecord(session_id, self._first_state)
        return self._sessions[session_id]

    def _containers_of(self, session_id: str) -> list[ContainerRecord]:
        tracked = self._containers.values()
        return [each for each in tracked if each.session and each.session.id == session_id]

    def _add(self, container: ContainerRecord) -> ContainerRecord:
        if container.name in self._containers:
            raise IllegalTransition(f"{container.name} is already tracked")
        if (session := container.session) and any(
            each.session is session and each.state in HOLDS_SLOT
            for each in self._containers.values()
        ):
            raise IllegalTransition(f"{session.id} already has a container")
        self._containers[container.name] = container
        return container

    def _move(self, container: ContainerRecord, event: StateEvent) -> None:
        container._state = next_state(container.state, event)
        # The name may belong to a newer record by now, if the container was adopted again.
        if container.state in FINAL and self._containers.get(container.name) is container:
            del self._containers[container.name]

    def _move_session(self, session: SessionRecord, event: StateEvent) -> None:
        before, session._state = session.state, next_state(session.state, event)
        self._history.get(before, {}).pop(session.id, None)
        if (history := self._history.get(session.state)) is not None:
            history[session.id] = None
            if len(history) > _REMEMBERED[session.state]:
                oldest = next(iter(history))
                del history[oldest], self._sessions[oldest]
