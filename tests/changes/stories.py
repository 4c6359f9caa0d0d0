"""Makes up stories for the simulation, plays them, and shrinks those that fail."""

import itertools
import os
import random
import tempfile
from pathlib import Path

from tests.changes.edits import (
    MARKER_NAME,
    SCRATCH_NAME,
    SECRET_NAMES,
    is_secret,
    random_edit,
    read_tree,
)
from tests.changes.git_simulation import GitSimulation
from tests.changes.repositories import COMMANDS
from tests.changes.simulation import Simulation

_ODDS = {
    "user": 20,
    "sandbox": 25,
    "call": 8,
    "begin": 10,
    "end": 14,
    "tick": 6,
    "soon": 10,
    "rest": 3,
    "approve": 2,
    "undo": 3,
    "inherit": 1,
    "kill": 2,
    "deny_reading": 1,
}


def make_up(seed, length, simulation):
    """Each story has its own odds, so that what is rare in most is common in some."""
    chance, numbers = random.Random(seed), itertools.count()
    odds = {action: usual * chance.choice([0.1, 1, 1, 2]) for action, usual in _ODDS.items()}
    names = [name for name in (*SECRET_NAMES, SCRATCH_NAME, MARKER_NAME) if chance.random() < 0.4]

    with_git = isinstance(simulation, GitSimulation)
    if with_git:  # Git would put hidden files in its objects.
        names, odds["deny_reading"] = [], 0

    def edit(tree, text):
        if with_git and chance.random() < 0.45:
            return "git", "", chance.choice(COMMANDS).format(name=f"n{next(numbers)}")
        return random_edit(chance, tree, text, names=names)

    def step(action, who):
        if action == "user":
            verb, path, detail = edit(simulation.base, "")
            if detail == "":
                detail = f"<{'secret' if is_secret(path) else 'user'} {next(numbers)}>"
            return action, (verb, path, detail)
        if action == "sandbox":
            tree = read_tree(simulation.agents[who].box.tree)
            return action, who, edit(tree, f"<box {next(numbers)}>")
        if action == "soon":
            interruption = chance.choice(["user", "user", "sandbox", "kill"])
            return action, chance.randrange(8), step(interruption, who)
        if action == "kill":
            return chance.choice([("kill_gateway",), ("kill_sandbox", who)])
        return action, *{
            "begin": [who],
            "inherit": [who],
            "tick": [who, chance.random() < 0.2],
            "end": [who, chance.choice(["allow"] * 6 + ["deny", "deny", "ask", "wait"])],
            "undo": [chance.choice([0, 0, 1, 2])],
            "deny_reading": [chance.choice([None, None, "b"])],
        }.get(action, [])

    def actions():
        while True:
            action, who = chance.choices(list(odds), list(odds.values()))[0], chance.random() < 0.15
            # Most real calls are like this, with nothing else in between.
            for each in ("begin", "sandbox", "sandbox", "end") if action == "call" else (action,):
                yield each, int(who)

    return itertools.starmap(step, itertools.islice(actions(), length))


async def play(steps_for, played=None, kind=Simulation):
    """`steps_for` is given the simulation. Each step is appended to `played` as it starts."""
    with tempfile.TemporaryDirectory() as folder:
        simulation = kind(Path(folder))
        try:
            await simulation.play(("rest",))
            for step in steps_for(simulation):
                (played if played is not None else []).append(step)
                await simulation.play(step)
            await simulation.play(("rest",))
        finally:
            await simulation.aclose()
            for inside, _, _ in os.walk(folder):  # Or only root could remove it.
                os.chmod(inside, 0o700)
        return simulation


async def failure_of(story, kind):
    try:
        await play(lambda _: story, kind=kind)
    except Exception as error:
        return error
    return None


async def shrink(story, kind):
    size = len(story) // 2
    while size:
        before = len(story)
        for end in range(len(story), 0, -size):
            shorter = story[: max(0, end - size)] + story[end:]
            if await failure_of(shorter, kind):
                story = shorter
        size = size // 2 if size > 1 else int(len(story) < before)
    return story
