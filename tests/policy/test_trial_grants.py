import random
from pathlib import Path

import pytest

from gateway.core.changes import ChangeSet, FileChange, Version
from gateway.core.grants import GrantRule
from gateway.core.repositories import RefChange, RepositoryChange
from gateway.core.trials import Trial
from gateway.policy.trial_grants import covering_grant, offer_for

TRIAL = Trial(alone=True, offer=GrantRule(tool="Bash", specifier="make"))
BASES = {"/workspace": Path("/base")}
COMMIT = RepositoryChange("/workspace", refs=(RefChange("refs/heads/main", "a", "b"),))


def changing(*paths, repositories=()):
    """A path that ends in a slash is a new folder."""
    files = (
        FileChange(f"/workspace/{path.rstrip('/')}", None, Version(kind, 0o755))
        for path in sorted(paths)
        for kind in ["folder" if path.endswith("/") else "file"]
    )
    return ChangeSet("chg_1", tuple(files), repositories)


def granted(changes):
    [rule] = offer_for(TRIAL, changes, BASES)
    return Trial(alone=True, granted={"grant_1": rule.changes})


@pytest.mark.parametrize(
    ("changes", "places"),
    [
        (changing("src/a", "src/lib/b"), "src"),
        (changing("a.out", "docs/api/b"), "a.out, docs/api"),
        (changing("build/", "build/a.o"), "build"),
        (changing("src/empty/"), "src/empty"),
        (changing("src/a", repositories=(COMMIT,)), ".git, src"),
        (changing(*(f"out/{n}/a" for n in range(50))), "out"),
    ],
)
def test_the_offer_names_the_folders_that_changed_and_never_the_whole_workspace(changes, places):
    [rule] = offer_for(TRIAL, changes, BASES)

    assert rule.text == f"Bash(make) when it changes only {places}"


def test_nothing_is_offered_that_is_too_long_to_read_or_cannot_be_stored():
    assert offer_for(TRIAL, changing(*map(str, range(50))), BASES) == ()
    assert offer_for(TRIAL, changing("\udcff"), BASES) == ()


def test_a_grant_for_files_does_not_cover_a_commit():
    trial = granted(changing("src/a"))

    assert covering_grant(trial, changing("src/a", repositories=(COMMIT,))) is None


@pytest.mark.parametrize("seed", range(20))
def test_a_grant_covers_what_was_shown_and_nothing_beside_its_places(seed):
    chance = random.Random(seed)
    folders = ["", "a/", "ab/", "a/b/", "c/", "c/d/e/"]
    paths = {f"{chance.choice(folders)}{chance.choice('xyz')}" for _ in range(chance.randint(1, 9))}
    trial = granted(changing(*paths))

    assert covering_grant(trial, changing(*paths)) == "grant_1"
    for place in trial.granted["grant_1"]:
        beside = place.removeprefix("/workspace/") + "-other/x"
        assert covering_grant(trial, changing(*paths, beside)) is None
    assert covering_grant(trial, changing(*paths, "new")) is None
