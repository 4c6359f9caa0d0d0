import random

import pytest

from gateway.sessions.changes.merging.files import merge_files
from tests.support.bases import Base, File, Folder, Link, random_tree, set_of, whole

OLD, FIRST, LAST, BOTH = "a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", "A\nb\nC\n"
# What the path held at the start, what the user and the session made of it, and the outcome.
MERGED = {
    "only the session edits": (OLD, OLD, LAST, LAST),
    "both edit": (OLD, FIRST, LAST, BOTH),
    "both make one edit": (OLD, LAST, LAST, LAST),
    "both add one file": (None, OLD, OLD, OLD),
    "both delete": (OLD, None, None, None),
    "a mode and an edit": (OLD, File(OLD, 0o755), LAST, File(LAST, 0o755)),
    "an edit and a mode": ("\0", "\0\0", File("\0", 0o755), File("\0\0", 0o755)),
    "both add a folder": (None, Folder(0o700), Folder(), Folder(0o700)),
    "a folder's mode": (Folder(), Folder(), Folder(0o700), Folder(0o700)),
    "both retarget a link alike": (Link("a"), Link("b"), Link("b"), Link("b")),
}
CONFLICTS = {
    "one line": (OLD, FIRST, "X\nb\nc\n"),
    "two new files": (None, FIRST, LAST),
    "an edit and a deletion": (OLD, FIRST, None),
    "a mode and a deletion": (OLD, File(OLD, 0o755), None),
    "two modes": (OLD, File(OLD, 0o600), File(OLD, 0o755)),
    "a binary file": (f"{OLD}\0", f"{FIRST}\0", f"{LAST}\0"),
    "two targets": (Link("a"), Link("b"), Link("c")),
    "an edit and a link": (OLD, FIRST, Link("a")),
    "a file and a folder": (None, OLD, Folder()),
    "an edit and a folder": (OLD, FIRST, Folder()),
}


def at_x(content):
    return {} if content is None else {"x": content}


def merge(folder, ancestor, ours, theirs):
    base = Base(folder, ours)
    with base.writer.reading(base.bases) as tree:
        merged = merge_files(base.changes(theirs, before=ancestor).files, tree, base.contents)
    if not merged.conflicts:
        base.apply(set_of(*merged.changes))
    return base.read(), [path.removeprefix("/workspace/") for path in merged.conflicts]


@pytest.mark.parametrize("case", MERGED.values(), ids=MERGED)
def test_changes_that_agree_are_merged(tmp_path, case):
    *sides, outcome = map(at_x, case)
    assert merge(tmp_path, *sides) == (whole(outcome), [])


@pytest.mark.parametrize("case", CONFLICTS.values(), ids=CONFLICTS)
def test_changes_that_disagree_conflict_whichever_side_made_which(tmp_path, case):
    ancestor, one, other = map(at_x, case)
    assert merge(tmp_path / "1", ancestor, one, other) == (whole(one), ["x"])
    assert merge(tmp_path / "2", ancestor, other, one) == (whole(other), ["x"])


def test_a_folder_that_one_side_removes_stays_for_what_the_other_adds(tmp_path):
    ancestor, adding = {"d/a": "1"}, {"d/a": "1", "d/b": "2"}
    assert merge(tmp_path / "1", ancestor, adding, {}) == (whole({"d/b": "2"}), [])
    assert merge(tmp_path / "2", ancestor, {}, adding) == (whole({"d/b": "2"}), [])


def test_nothing_is_put_in_a_folder_that_has_become_a_link_or_over_one_that_has_filled(tmp_path):
    ancestor, adding = {"d/a": "1"}, {"d/a": "1", "d/b": "2"}
    assert merge(tmp_path / "1", ancestor, {"d": Link(".")}, adding)[1] == ["d/b"]
    assert merge(tmp_path / "2", ancestor, adding, {"d": "file"})[1] == ["d"]


def test_an_untouched_base_becomes_what_the_session_made(tmp_path):
    for seed in range(10):
        chance = random.Random(seed)
        ancestor, theirs = random_tree(chance), random_tree(chance)
        assert merge(tmp_path / str(seed), ancestor, ancestor, theirs) == (theirs, [])
