"""Users, sandboxes, git, refusals, undos and `kill -9` in any order, through a real gateway.

STORY_SEED and STORY_LENGTH choose the story. A failure prints its seed and its steps.
"""

import os
import random

import pytest

from tests.changes.project import POLICIES, SETTINGS, Project
from tests.changes.rounds import ROUNDS, Rounds
from tests.support.gateway import Gateway


@pytest.mark.extended
def test_every_promise_holds_in_a_random_story(tmp_path):
    seed = int(os.environ.get("STORY_SEED", 2))
    length = int(os.environ.get("STORY_LENGTH", 3 * len(ROUNDS)))
    chance, steps, due = random.Random(seed), [], []
    gateway = Gateway(tmp_path, settings=SETTINGS, policies=POLICIES)
    project = Project(gateway)
    project.create()
    try:
        gateway.start()
        rounds = Rounds(project, chance, steps.append)
        for _ in range(length):
            due = due or chance.sample(ROUNDS, len(ROUNDS))
            rounds.play(due.pop())
        rounds.session.end()
        assert gateway.stop() == 0
        project.require_clean_records()
    except BaseException as error:
        error.add_note("\n".join([f"STORY_SEED={seed} STORY_LENGTH={length}", *steps]))
        raise
    finally:
        gateway.close()
