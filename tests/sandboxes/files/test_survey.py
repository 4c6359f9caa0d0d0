"""A survey that only listens must know what a new scan would find."""

import os
import random
import shutil
from contextlib import aclosing, suppress

import pytest

from gateway.permissions.rules.paths import read_globs
from gateway.sandboxes.files.guards import Guard
from gateway.sandboxes.files.roots import Root
from gateway.sandboxes.files.survey import Surveys

PLAIN = ("a", "b", "c")
NAMES = (*PLAIN, "vault", ".env", "k.pem", "uv.lock")
RULES = {".env": True, "**/*.pem": True, "vault/**": True, "/b/uv.lock": False}
GUARDS = tuple(
    Guard(glob.for_mounts(rule, ()), hides)
    for rule, hides in RULES.items()
    for glob in read_globs(rule, restricts=True)
)


def _surveys(memory):
    return aclosing(Surveys(lambda _: memory))


def _root(folder):
    return Root(folder, folder.stat().st_ino, "/workspace", False, GUARDS)


async def _covers(surveys, folder):
    survey = surveys.of(_root(folder))
    surveys.drain()
    await survey.settle()
    return survey.plan.covers


def _change(folder, chance, hard_links):
    existing = sorted(folder.rglob("*"))
    place = chance.choice([folder, *filter(os.path.isdir, existing)])
    # Nothing inside a covered folder is watched, so a new hard link to a file there goes unheard.
    new_folder = place / chance.choice(PLAIN if hard_links else NAMES)
    new = place / chance.choice(NAMES)
    old = chance.choice(existing or [new])
    steps = [
        new_folder.mkdir,
        new.touch,
        new.touch,
        lambda: old.replace(new_folder if old.is_dir() else new),
        lambda: new.hardlink_to(old) if hard_links else new_folder.mkdir(),
        lambda: shutil.rmtree(old) if old.is_dir() else old.unlink(),
    ]
    with suppress(OSError):
        chance.choice(steps)()


@pytest.mark.parametrize("hard_links", [False, True])
@pytest.mark.parametrize("seed", range(3))
async def test_listening_agrees_with_scanning_after_any_changes(tmp_path, seed, hard_links):
    folder, chance, most = tmp_path / "work", random.Random(seed), 0
    folder.mkdir()
    async with _surveys(tmp_path / "links") as listening, _surveys(tmp_path / "links") as scanning:
        for _ in range(60):
            for _ in range(chance.randint(1, 4)):
                _change(folder, chance, hard_links)
            heard = await _covers(listening, folder)
            assert heard == await _covers(scanning, folder)
            await scanning.close_under(folder)
            most = max(most, len(heard))
    assert most > 1


async def test_ordinary_files_cause_no_scan(tmp_path):
    (tmp_path / "src").mkdir()
    async with _surveys(tmp_path / "links") as surveys:
        await _covers(surveys, tmp_path)
        survey = surveys.of(_root(tmp_path))
        (tmp_path / "src/main.py").write_text("")
        surveys.drain()
        assert survey.settled
        (tmp_path / "src/.env").write_text("")
        surveys.drain()
        assert not survey.settled
