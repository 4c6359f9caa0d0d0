"""The transition table, and the invariants that its owner keeps whatever order events come in."""

import random
from contextlib import suppress

import pytest

from gateway.core.errors import OverCapacity, Unavailable
from gateway.sandboxes.state import (
    ATTACHED,
    FINAL,
    HOLDS_SLOT,
    TRANSITIONS,
    IllegalTransition,
    SandboxStates,
    SessionState,
    State,
    StateEvent,
    next_state,
)

MAX_LIVE = 3
# LOSE reaches a container only through its session.
EVENTS = [event for event in StateEvent if event is not StateEvent.LOSE]


def reachable_from(*states):
    found = set(states)
    while more := {new for (old, _), new in TRANSITIONS.items() if old in found} - found:
        found |= more
    return found


def ready_container(states, session_id="ses", name="box"):
    container = states.begin_start(states.open(session_id), name)
    states.report(container, StateEvent.SUCCEED)
    return container


@pytest.fixture
def states():
    return SandboxStates("replica", MAX_LIVE, lambda session_id: False)


def test_every_state_is_reachable_and_every_container_can_finish():
    assert reachable_from(SessionState.OPEN) == set(SessionState)
    assert reachable_from(State.STARTING, State.ADOPTING) == set(State)
    assert all(reachable_from(state) & FINAL for state in State)


@pytest.mark.parametrize(
    "state", sorted(set(State) - {State.READY, State.STARTING, State.ADOPTING})
)
def test_no_path_leads_back_to_taking_calls(state):
    assert State.READY not in reachable_from(state)


@pytest.mark.parametrize("state", sorted(ATTACHED | {State.STOPPING}))
def test_no_path_leads_from_losing_the_session_to_removal(state):
    assert State.REMOVING not in reachable_from(next_state(state, StateEvent.LOSE))


def test_an_ended_session_never_opens_again():
    assert reachable_from(SessionState.ENDED) == {SessionState.ENDED, SessionState.LOST_AND_ENDED}


def test_an_illegal_event_raises_and_changes_nothing(states):
    container = ready_container(states)
    with pytest.raises(IllegalTransition, match="RETRY cannot happen in the state READY"):
        states.report(container, StateEvent.RETRY)
    with pytest.raises(IllegalTransition, match="already has a container"):
        states.begin_start(container.session, "second")
    with pytest.raises(AttributeError):
        container.state = State.STALE
    assert (container.state, states.free_slots) == (State.READY, MAX_LIVE - 1)


def test_a_slot_is_free_as_soon_as_its_container_is_stopping(states):
    first, *_ = [ready_container(states, f"ses{n}", f"box{n}") for n in range(MAX_LIVE)]
    with pytest.raises(OverCapacity):
        ready_container(states)
    states.report(first, StateEvent.STOP)
    assert ready_container(states).state is State.READY


def test_work_from_an_earlier_lease_stays_fenced_off(states):
    states.adopt("ses", epoch=1)
    starting = states.begin_start(states.open("ses"), "old")
    states.lose("ses")
    states.adopt("ses", epoch=3)
    with pytest.raises(Unavailable, match="taken over"):
        states.report(starting, StateEvent.SUCCEED)
    assert (states.epoch("ses"), ready_container(states).state) == (3, State.READY)


def test_many_ended_sessions_do_not_push_out_the_memory_of_a_lost_one(states):
    states.lose("lost")
    for number in range(5000):
        states.end(f"ses{number}")
    assert not states.owns("lost")
    assert len(states._sessions) == 1024 + 1


def test_no_session_opens_after_shutdown(states):
    known = states.open("known")
    states.shut_down()
    for attempt in (lambda: states.begin_start(known, "box"), lambda: states.open("new")):
        with pytest.raises(Unavailable, match="stopping"):
            attempt()


def test_a_lost_session_cannot_be_adopted_back_into_service_after_shutdown():
    states = SandboxStates("replica", MAX_LIVE, lambda session_id: False)
    states.lose("lost")
    states.shut_down()
    states.adopt("lost", 1)
    with pytest.raises(Unavailable, match="stopping"):
        states.open("lost")


class RandomReplica:
    """Reports random events, legal or not, and keeps its own account of what must then hold."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.lapsed = set()
        self.states = SandboxStates("replica", MAX_LIVE, self.lapsed.__contains__)
        self.sessions = [f"ses{number}" for number in range(5)]
        self.records, self.containers = [], []
        self.served, self.out_of_service, self.foreign = set(), set(), set()

    def step(self):
        act = self.chance.choice([self.session_event, self.begin, *[self.container_event] * 4])
        before = {each: each.state for each in self.containers}
        with suppress(IllegalTransition, Unavailable, OverCapacity):
            act()
        self.check(before)

    def session_event(self):
        session_id, states = self.chance.choice(self.sessions), self.states
        match self.chance.choice(["lose", "lapse", "end", "reserve", "claim", *["adopt"] * 4]):
            case "lose":
                states.lose(session_id)
                self.foreign |= {
                    each
                    for each in self.served
                    if each.session.id == session_id
                    and each.state not in (State.REMOVING, State.LEFTOVER, State.REMOVED)
                }
            case "lapse":
                self.lapsed.add(session_id)
            case "adopt":
                self.lapsed.discard(session_id)
                states.adopt(session_id, self.chance.randrange(9))
            case "end":
                states.end(session_id)
                self.sessions[self.sessions.index(session_id)] += "+"
            case other:
                getattr(states, other)(session_id)

    def begin(self):
        states, name = self.states, f"box{self.chance.randrange(12)}"
        if self.chance.random() < 0.2:
            container = states.begin_removal(name)
        else:
            self.records.append(states.open(self.chance.choice(self.sessions)))
            record = self.chance.choice(self.records[-3:])  # Sometimes one of an earlier lease.
            container = self.chance.choice([states.begin_start, states.begin_adoption])(
                record, name
            )
            assert container.state is State.ADOPTING or states.free_slots >= 0
        if container and container not in self.containers:
            self.containers.append(container)

    def container_event(self):
        if unfinished := [each for each in self.containers if each.state not in FINAL]:
            event = self.chance.choice([*EVENTS, *[StateEvent.SUCCEED] * 4])
            self.states.report(self.chance.choice(unfinished), event)

    def check(self, before):
        serving = [each for each in self.containers if each.state is State.READY]
        assert len({each.session.id for each in serving}) == len(serving)
        assert not self.out_of_service.intersection(serving)
        self.out_of_service |= self.served.difference(serving)
        self.served.update(serving)
        for each in self.served:
            assert each not in self.foreign or each.state in (State.FENCED, State.DETACHED)
            if before.get(each) is State.STOPPING and each.state is not State.STOPPING:
                # It is left running if, and only if, the lease on its session is not held.
                unheld = each in self.foreign or each.session.id in self.lapsed
                assert each.state is (State.DETACHED if unheld else State.REMOVING)
        slots = sum(each.state in HOLDS_SLOT for each in self.containers)
        assert self.states.free_slots == MAX_LIVE - slots

    def shut_down(self):
        """Does what each state calls for, as the launcher would, until none calls for more."""
        self.states.shut_down()
        work = dict.fromkeys(ATTACHED, StateEvent.STOP) | {
            State.STARTING: StateEvent.FAIL,
            State.ADOPTING: StateEvent.FAIL,
            State.STOPPING: StateEvent.SUCCEED,
            State.REMOVING: StateEvent.SUCCEED,
            State.LEFTOVER: StateEvent.RETRY,
        }
        for container in self.containers:
            while container.state not in FINAL:
                before = {each: each.state for each in self.containers}
                self.states.report(container, work[container.state])
                self.check(before)


@pytest.mark.parametrize("seed", range(20))
def test_the_invariants_hold_over_random_events(seed):
    replica = RandomReplica(seed)
    for _ in range(1000):
        replica.step()
    replica.shut_down()
    assert replica.states.free_slots == MAX_LIVE
    assert not any(replica.states.tracks(each.name) for each in replica.containers)
    assert replica.foreign
    assert any(each.state is State.REMOVED for each in replica.served)
