"""Users, sandboxes, refusals, undos and crashes in any order, with no container.

STORY_SEED and STORY_LENGTH choose one story. A failure prints the shortest story that still fails.
"""

import os
from pprint import pformat

import pytest

from tests.changes.git_simulation import GitSimulation
from tests.changes.simulation import Simulation
from tests.changes.stories import make_up, play, shrink
from tests.support.watchers import watch_through_the_library

SEEDS = [int(os.environ["STORY_SEED"])] if "STORY_SEED" in os.environ else range(12)
LENGTH = int(os.environ.get("STORY_LENGTH", 100))


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *((Simulation, seed) for seed in SEEDS),
        *(pytest.param(GitSimulation, seed, marks=pytest.mark.slow) for seed in SEEDS[:4]),
    ],
)
async def test_every_promise_holds_in_a_random_story(kind, seed):
    played = []
    try:
        await play(lambda simulation: make_up(seed, LENGTH, simulation), played, kind)
    except Exception as error:
        story = pformat(await shrink(played, kind), width=100)
        error.add_note(f"STORY_SEED={seed}, shrunk to:\n{story}")
        raise


@pytest.mark.parametrize(
    ("kind", "cookies"),
    [
        (Simulation, False),
        *(pytest.param(it, True, marks=pytest.mark.extended) for it in (Simulation, GitSimulation)),
    ],
)
async def test_every_promise_holds_with_the_watcher_of_macos(kind, cookies, monkeypatch):
    watch_through_the_library(monkeypatch, cookies=cookies)
    await test_every_promise_holds_in_a_random_story(kind, SEEDS[0])
