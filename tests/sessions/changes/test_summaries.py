import pytest

from gateway.core import summary_text
from gateway.core.changes import ChangeSet
from gateway.core.effects import FEW
from gateway.core.repositories import ConfigChange, RefChange, RepositoryChange
from gateway.sessions.changes import diffs
from gateway.store.contents import Contents
from tests.sessions.changes.test_diffs import FOLDER, change_set


@pytest.fixture
def contents(tmp_path):
    return Contents(tmp_path)


@pytest.fixture
def summary_of(contents):
    def summary_of(before, after, **options):
        return diffs.render_diff(change_set(contents, before, after), contents, **options).summary

    return summary_of


def rows(summary):
    return {summary_text.file_name(each): summary_text.file_detail(each) for each in summary.files}


def test_each_kind_of_change_is_described(summary_of):
    before = {"edit": b"1\n2\n3\n", "gone": b"a\nb\n", "old": b"moved\n", "run": b"r", "swap": b"s"}
    after = {
        "edit": b"1\nII\n3\n4\n",
        "new": b"moved\n",
        "run": ("file", 0o755, b"r"),
        "swap": ("link", 0o777, b"edit"),
        "tool": ("file", 0o755, b"t\n"),
        "blank": b"",
        "dir": FOLDER,
    }
    summary = summary_of(before, after)
    assert rows(summary) == {
        "blank": "empty",
        "dir": "folder",
        "edit": "+2 -1",
        "gone": "-2",
        "old -> new": "",
        "run": "mode 644 -> 755",
        "swap": "+1 -1, file -> link",
        "tool": "+1, executable",
    }
    assert summary_text.headline(summary) == "8 files, +4 -4"


def test_a_total_says_which_files_it_does_not_count(summary_of):
    after = {"a": b"1\n", "logo": b"\0" * 2048, "huge": b"x\n" * diffs.MAX_FILE_BYTES}
    summary = summary_of({"logo": b"\0"}, after)
    assert rows(summary) == {
        "a": "+1",
        "huge": "too large, 8.0 MB",
        "logo": "binary, 1 byte -> 2.0 KB",
    }
    assert summary_text.headline(summary) == "3 files, +1 -0, not counting 1 too large, 1 binary"
    assert summary.not_in_diff == 2
    alone = summary_of({}, {"logo": b"\0"})
    assert summary_text.headline(alone) == "1 file, lines not counted: 1 binary"


def test_a_withheld_file_gives_away_neither_its_lines_nor_its_size(summary_of):
    short, long = (
        summary_of({"key": b"a\n"}, {"key": b"b\n" * lines}, withheld={"/workspace/key"})
        for lines in (1, 50)
    )
    assert short == long
    assert rows(short) == {"key": "hidden by the rules"}


@pytest.mark.parametrize("limit", [100, 2500])
def test_the_totals_are_true_where_the_diff_is_cut(summary_of, limit):
    summary = summary_of({}, {f"f{n}": b"%d\n" % n * 3 for n in range(60)}, max_bytes=limit)
    assert summary_text.headline(summary) == "60 files, +180 -0"
    assert summary.not_in_diff > 40
    assert "+3, not in the diff" in rows(summary).values()


@pytest.mark.parametrize("budget", ["_MAX_STEPS", "_MAX_LINES"])
def test_a_count_that_a_spent_budget_would_spoil_is_not_given(summary_of, monkeypatch, budget):
    before, after = {"a": b"a\nb\nb\na\n"}, {"a": b"c\nb\nb\nc\n"}
    assert rows(summary_of(before, after)) == {"a": "+2 -2"}
    monkeypatch.setattr(diffs, budget, -1)
    assert summary_text.headline(summary_of(before, after)).endswith("counted: 1 not compared")


def test_a_crowd_of_files_cannot_bury_the_one_that_asks_or_an_odd_one(summary_of):
    after = {f"gen/{n}": b"%d" % n for n in range(40)} | {"gen/z.ask": b"?", "src/odd": b"!"}
    summary = summary_of({"gen/was": b"w"}, after, leading={"/workspace/gen/z.ask"}).first(FEW)
    assert list(rows(summary))[:3] == ["gen/z.ask", "gen/was", "src/odd"]
    assert summary_text.unlisted_files(summary) == (
        "31 more files. In all: 42 added, 1 deleted; 42 in gen/, 1 in src/"
    )


def test_refs_and_other_changes_to_git_are_listed_and_can_be_redacted(contents):
    moved = (RefChange("refs/heads/main", "a" * 40, "b" * 40), RefChange("refs/tags/1", "c", None))
    key = ConfigChange("remote.up.url", (), ("hunter2",))
    changes = ChangeSet("chg_1", (), (RepositoryChange("/workspace", moved, config=(key,)),))
    diff = diffs.render_diff(changes, contents)
    assert summary_text.headline(diff.summary) == "2 refs"
    assert list(summary_text.git_lines(diff.summary.first(1))) == [
        ("Moves", "refs/heads/main: aaaaaaa -> bbbbbbb"),
        ("Moves", "1 more ref"),
        ("Git", "config remote.up.url = hunter2"),
    ]
    redacted = diff.redacted(lambda text: text.replace("hunter2", ""))
    assert "hunter2" not in redacted.model_dump_json()
