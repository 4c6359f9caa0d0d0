"""MERGE_CASES and MERGE_SEED set the size and the order of the comparison with git."""

import os
import random
import subprocess
from collections import Counter

import pytest

from gateway.sessions.changes.merging.lines import merge_lines

CASES = {
    "apart": ("a b c d", "A b c d", "a b c D", "A b c D"),
    "the same edit twice": ("a b c d", "A b c d", "A b c D", "A b c D"),
    "a deletion and an addition": ("a b c", "b c", "a b c d", "b c d"),
    "one line": ("a b c", "a X c", "a Y c", None),
    "adjacent lines": ("a b c", "A b c", "a B c", None),
    "additions at one place": ("a", "a b", "a c", None),
    "an edit of a deleted line": ("a b c", "a c", "a B c", None),
    "only a repeated line between": ("x a x b", "x A x b", "x a x B", None),
    "either of two equal lines may have gone": ("a x x x b", "a x x b", "a x y x x b", None),
}


def text(words):
    return words and "".join(f"{word}\n" for word in words.split()).encode()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_edits_merge_unless_they_meet(case):
    ancestor, ours, theirs, merged = map(text, case)
    assert merge_lines(ancestor, ours, theirs) == merge_lines(ancestor, theirs, ours) == merged


def test_line_ends_are_kept_as_they_are():
    assert merge_lines(b"a\r\nb\r\nc", b"A\r\nb\r\nc", b"a\r\nb\r\nc\r\nd") == b"A\r\nb\r\nc\r\nd"
    assert merge_lines(b"a\nb\nc\n", b"a\r\nb\r\nc\r\n", b"a\nb\nC\n") is None


def random_texts(chance):
    """From every line being unique to three kinds of line, where an edit has many readings."""
    kinds, end = chance.choice((3, 6, 20, 10**9)), chance.choice((b"\n", b"\r\n"))

    def lines(count):
        return [b"%d%b" % (chance.randrange(kinds), end) for _ in range(count)]

    def edited(old):
        new = list(old)
        for _ in range(chance.randint(1, 3)):
            at = chance.randint(0, len(new))
            new[at : at + chance.randrange(3)] = lines(chance.randrange(3))
        return new

    ancestor = lines(chance.randrange(40))
    ours = edited(ancestor)
    theirs = edited(ours if chance.random() < 0.1 else ancestor)
    cut = chance.choice((0, 0, 0, 0.5, 1))
    joined = map(b"".join, (ancestor, ours, theirs))
    return [each.removesuffix(end) if chance.random() < cut else each for each in joined]


def merged_by_git(folder, texts):
    for name, content in zip("AOT", texts, strict=True):
        (folder / name).write_bytes(content)
    done = subprocess.run(["git", "merge-file", "-p", *"OAT"], cwd=folder, capture_output=True)
    assert done.returncode < 128, done.stderr
    return None if done.returncode else done.stdout


def test_a_clean_merge_is_gits_and_loses_no_line(tmp_path):
    chance, clean = random.Random(int(os.environ.get("MERGE_SEED", "1"))), Counter()
    for _ in range(int(os.environ.get("MERGE_CASES", "400"))):
        texts = random_texts(chance)
        merged, by_git = merge_lines(*texts), merged_by_git(tmp_path, texts)
        clean.update(ours=int(merged is not None), git=int(by_git is not None))
        if merged is None:
            continue
        assert by_git in (None, merged), texts
        ancestor, ours, theirs, result = (set(each.splitlines()) for each in (*texts, merged))
        assert (ours | theirs) - ancestor <= result, texts
        if len(ancestor) == len(texts[0].splitlines()) > 20:
            assert ancestor & ours & theirs <= result, texts
    assert clean["ours"] > 0.5 * clean["git"] > 0
