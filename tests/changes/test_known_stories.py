"""Short stories that once broke a promise. `play` checks all of them, and then lets all settle."""

import pytest

from tests.changes.git_simulation import GitSimulation
from tests.changes.stories import play

REST, BEGIN, TICK = ("rest",), ("begin", 0), ("tick", 0, False)
ALLOW, DENY = ("end", 0, "allow"), ("end", 0, "deny")
COMMIT = "touch a && git add -A && git commit -qm work"


def user(action, path, detail=None):
    return "user", (action, path, detail)


def box(action, path, detail=None):
    return "sandbox", 0, (action, path, detail)


async def files_after(*story, **options):
    base = (await play(lambda _: story, **options)).base
    return {path: text for path, (kind, _, text) in base.items() if kind != "folder"}


async def test_a_refused_hard_link_is_reverted_under_all_its_names():
    story = user("write", "a", "1"), REST, box("hard_link", "b", "a"), box("append", "b", "2"), DENY
    assert await files_after(*story) == {"a": "1"}


async def test_removing_a_files_other_name_is_no_save():
    linked = user("write", "a/a", "1"), user("hard_link", "b/b", "a/a"), REST, user("remove", "b")
    assert await files_after(*linked, BEGIN, box("write", "a/a", "2"), ALLOW) == {"a/a": "2"}


async def test_a_save_enters_once_the_sandbox_has_taken_its_own_change_back():
    story = box("write", "a", "1"), TICK, user("write", "a", "2"), TICK, box("remove", "a"), TICK
    assert await files_after(*story) == {"a": "2"}


@pytest.mark.parametrize("inside", [".env", "node_modules/x", "CACHEDIR.TAG"])
async def test_a_saved_file_replaces_a_folder_of_what_stayed_in_the_sandbox(inside):
    story = box("write", f"a/{inside}", "1"), REST, user("write", "a", "2")
    assert await files_after(*story) == {"a": "2"}


async def test_a_saved_file_replaces_a_folder_that_has_just_got_a_scratch_folder():
    story = user("folder", "a"), REST, box("folder", "a/node_modules"), user("write", "a", "1")
    assert await files_after(*story, TICK) == {"a": "1"}


async def test_a_file_comes_back_when_the_folder_that_replaced_it_is_refused():
    story = user("write", "a", "1"), REST, box("write", "a/.env", "2"), DENY
    assert await files_after(*story) == {"a": "1"}


async def test_a_folder_that_came_back_for_a_save_is_still_followed():
    both = box("write", "x", "2"), user("write", "x/y/new", "3"), ALLOW, box("remove", "x")
    assert await files_after(user("write", "x/y/old", "1"), REST, *both) == {}


async def test_a_removed_folder_that_a_save_brings_back_keeps_its_mode():
    private = user("folder", "a"), user("chmod", "a", 0o700), REST
    story = *private, box("remove", "a"), user("write", "a/new", "1"), TICK, ALLOW
    assert (await play(lambda _: story)).base["a"] == ("folder", 0o700, "")


async def test_a_scratch_folder_is_followed_once_the_user_saves_in_it():
    scratch = user("folder", "a"), box("write", "a/CACHEDIR.TAG", "1"), REST
    story = (
        *scratch,
        user("write", "a/b/c", "2"),
        TICK,
        user("remove", "a/b"),
        ("deny_reading", "b"),
    )
    await files_after(*story)


async def test_nobody_is_blamed_when_a_file_cannot_replace_a_folder_of_scratch():
    story = user("write", "a/b/node_modules/x", "1"), BEGIN, box("write", "a", "2"), ALLOW
    assert await files_after(*story) == {"a/b/node_modules/x": "1"}


async def test_nobody_is_blamed_when_a_hidden_file_is_where_a_folder_would_be():
    linked = user("write", ".env", "1"), user("hard_link", "a", ".env"), box("write", "a/.env", "2")
    story = *linked, DENY, BEGIN, box("write", "a/b/.env/c", "3"), ALLOW
    assert await files_after(*story) == {".env": "1", "a": "1"}


async def test_a_folder_with_a_markers_name_makes_no_scratch_folder():
    story = user("write", "src/a", "1"), REST, box("write", "src/CACHEDIR.TAG/x", "2"), ALLOW
    assert await files_after(*story) == {"src/a": "1"}


@pytest.mark.parametrize("kill", [("kill_gateway",), ("kill_sandbox", 0)])
@pytest.mark.parametrize("moment", range(2))
async def test_a_crash_while_a_save_enters_does_not_let_half_a_set_land(kill, moment):
    both = box("write", "a", "1"), box("write", "b", "2"), user("write", "a", "3")
    assert await files_after(BEGIN, *both, ("soon", moment, kill), TICK, ALLOW) == {"a": "3"}


@pytest.mark.parametrize("moment", [4, 5])
async def test_a_refused_set_is_not_taken_again_after_a_crash(moment):
    story = box("write", "a", "1"), ("soon", moment + 1, ("kill_gateway",)), DENY
    assert await files_after(*story) == {}


async def test_a_file_that_entered_just_before_a_crash_is_not_the_sandboxs_work():
    crash = user("write", "a", "1"), ("soon", 1, ("kill_gateway",)), TICK
    assert await files_after(*crash, user("remove", "a")) == {}


async def test_a_large_file_that_cannot_enter_yet_leaves_no_draft():
    both = box("write", "a/b", "1"), user("fill", "a", "2"), TICK, user("remove", "a")
    assert await files_after(user("folder", "a"), REST, *both) == {"a/b": "1"}


async def test_a_save_beats_a_call_whose_changes_another_call_takes():
    story = BEGIN, user("write", "a", "1"), TICK, box("write", "a", "2"), BEGIN
    assert await files_after(*story) == {"a": "1"}


@pytest.mark.parametrize("moment", range(4, 8))
async def test_a_folders_mode_enters_if_it_is_set_just_as_the_folder_lands(moment):
    late = ("soon", moment, user("chmod", "a", 0o755))
    story = box("write", "a/b", "1"), box("chmod", "a", 0o700), late, ALLOW
    assert await files_after(*story) == {"a/b": "1"}


async def test_a_crash_while_a_branch_enters_does_not_let_files_land_without_their_commit():
    crash = ("soon", 1, ("kill_gateway",)), ("soon", 2, box("git", "", COMMIT))
    story = BEGIN, user("git", "", "git branch side"), *crash, TICK, ALLOW
    assert await files_after(*story, kind=GitSimulation) == {}
