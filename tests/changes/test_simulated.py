"""Users, sandboxes, refusals, undos and crashes in any order, with no container.

STORY_SEED and STORY_LENGTH choose one story. A failure prints the shortest story that still fails.
"""

import os
from pprint import pformat

import pytest

from tests.changes.stories import make_up, play, shrink

SEEDS = [int(os.environ["STORY_SEED"])] if "STORY_SEED" in os.environ else range(12)
LENGTH = int(os.environ.get("STORY_LENGTH", 100))


@pytest.mark.parametrize("seed", SEEDS)
async def test_every_promise_holds_in_a_random_story(seed):
    played = []
    try:
        await play(lambda simulation: make_up(seed, LENGTH, simulation), played)
    except Exception as error:
        error.add_note(f"STORY_SEED={seed}, shrunk to:\n{pformat(await shrink(played), width=100)}")
        raise
