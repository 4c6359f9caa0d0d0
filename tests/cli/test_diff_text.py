import pytest

from gateway.cli import diff_text
from gateway.core.patches import split_patch
from gateway.sessions.changes.diffs import render_diff
from gateway.store.contents import Contents
from tests.sessions.changes.test_diffs import NAMES, change_set


@pytest.fixture
def diff_of(tmp_path):
    contents = Contents(tmp_path)
    return lambda before, after: render_diff(change_set(contents, before, after), contents)


def test_every_odd_name_is_read_back_from_its_header(diff_of):
    forged = b"\nrename from x\nrename to y\ndiff --git a/z b/z\n"
    diff = diff_of({}, {name: forged + b"%d" % number for number, name in enumerate(NAMES)})
    assert [each.path for each in split_patch(diff.diff)[1]] == [each.path for each in diff.changes]


def test_stat_counts_lines_that_look_like_headers(diff_of):
    before = {"a.py": b"-- x\nsame\n", "old": b"moved\n"}
    after = {"a.py": b"++ y\n++ z\nsame\n", "new": b"moved\n", "logo": b"\0"}
    assert list(diff_text.stat(diff_of(before, after), 80, colour=False)) == [
        " a.py       | 3 ++-",
        " logo       | binary, 1 byte",
        " old => new | 0",
        " 3 files changed, 2 insertions(+), 1 deletion(-), not counting 1 file",
    ]


def test_nothing_in_a_diff_can_drive_the_terminal(diff_of):
    diff = diff_of({}, {"\x1b[2J": "\x1b[1A\rhidden\u202e\x9b\n".encode()})
    lines = [
        *diff_text.for_terminal(diff.diff, colour=False),
        *diff_text.stat(diff, 80, colour=False),
    ]
    assert all(line.isprintable() for line in lines)
    assert "+\\x1b[1A\\rhidden\\u202e\\x9b" in lines
