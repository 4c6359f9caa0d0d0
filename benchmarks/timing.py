"""Times contenders in rotation, so that background load affects all of them equally."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

# Lets what one contender left running, such as Docker's cleaning up, end before the next begins.
_REST_S = 0.03


@dataclass(frozen=True)
class Contender:
    name: str
    act: Callable[[], object]
    per_turn: int = 50
    # Not timed. It is given what `act` returned.
    tidy: Callable[[object], None] = lambda _: None


@dataclass(frozen=True)
class Timing:
    count: int
    p50_ms: float
    p99_ms: float

    @classmethod
    def of(cls, samples_ms):
        """By nearest rank, so each figure is a time that was really seen."""
        ordered = sorted(samples_ms)
        p50, p99 = (ordered[math.ceil(len(ordered) * rank / 100) - 1] for rank in (50, 99))
        return cls(len(ordered), p50, p99)


def timed(act):
    """Milliseconds, and what `act` returned."""
    began = time.perf_counter()
    value = act()
    return (time.perf_counter() - began) * 1000, value


def in_turns(contenders, rounds):
    """Each one's timing by name. A first round warms up; after it no sample is dropped."""
    samples = {contender.name: [] for contender in contenders}
    for number in range(rounds + 1):
        first = number % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            time.sleep(_REST_S)
            for _ in range(contender.per_turn):
                elapsed_ms, value = timed(contender.act)
                contender.tidy(value)
                if number:
                    samples[contender.name].append(elapsed_ms)
    return {name: Timing.of(times) for name, times in samples.items()}
