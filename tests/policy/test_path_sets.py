import pickle
import random
import re

import pytest

from gateway.core import path_pattern
from gateway.core.path_pattern import FEW_PATTERNS, composed
from gateway.policy.compiled_paths import path_set
from gateway.policy.rules.grammar import read_rule


def set_of(globs):
    rules = [read_rule(f"Read({glob})", "a test", restricts=True) for glob in globs]
    return path_set(rules, "read", None)


@pytest.mark.parametrize("count", [5, 3 * FEW_PATTERNS])
def test_the_index_finds_what_trying_every_rule_finds(count):
    chance = random.Random(count)
    words = ["a", "ab", "abcdefg", "b.c", "é", "e\u0301x", "x y", "[a]", "c-1", "workspace"]
    globs = [*words, "*", "**", "a*g", "*.c", "?b", "[a-c]b", "*-*"]
    hits = 0
    for _ in range(600 // count):
        texts = ("/".join(chance.choices(globs, k=chance.randint(2, 3))) for _ in range(count))
        rules = set_of(f"{text}/{chance.choice(words)}" for text in texts)
        paths = ["/workspace/" + "/".join(chance.choices(words, k=4)) for _ in range(count)]
        regexes = [re.compile(each.regex).fullmatch for each in rules.patterns]
        expected = {p for p in paths if any(fit(p) or fit(composed(p)) for fit in regexes)}
        assert rules.matching(paths) == expected == set(filter(rules.matches, paths))
        hits += len(expected)
    assert 5 < hits < 550


@pytest.mark.parametrize("count", [400, 600, 3000])
def test_more_rules_do_not_add_to_those_that_a_path_is_tried_on(count, monkeypatch):
    rules = set_of(f"**/file_{number:04}*.py" for number in range(count))
    paths = [f"/workspace/src/file_{number:04}.py" for number in range(300)]
    tried, fits = [], path_pattern.fits
    monkeypatch.setattr(path_pattern, "fits", lambda *both: tried.append(both) or fits(*both))
    assert rules.covering(paths) == set(paths)
    assert len(tried) == len(paths)


def test_wildcards_do_not_backtrack_over_long_names():
    rules = set_of(["*_*_*_*.bak", "**/*_*_*_*/**/*_*_*_*/**/*_*_*_*/**/*_*_*_*.bak"])
    deep = "/workspace/.bak" + f"/{'_' * 240}" * 15
    assert rules.covering([deep, f"{deep}.bak"]) == {f"{deep}.bak"}


def test_rules_that_no_text_tells_apart_all_hold_and_are_tried_many_at_once(monkeypatch):
    letters = [chr(0x4E00 + number) for number in range(2000)]
    rules = set_of(f"src/*/x[{letter}]" for letter in letters)
    named = {f"/workspace/src/a\n/x{letter}" for letter in letters[::97]}
    others = [f"/workspace/src/{number}/xy" for number in range(200)]
    assert rules.matching([*named, *others]) == named == set(filter(rules.matches, named))
    tried, fits = [], path_pattern.fits
    monkeypatch.setattr(path_pattern, "fits", lambda *both: tried.append(both) or fits(*both))
    assert not rules.matches(others[0])
    assert len(tried) < 100


def test_a_group_of_alike_rules_is_tried_on_each_form_of_a_name():
    rules = set_of([*(f"x[{number}]" for number in range(20)), "x[é]"])
    assert rules.matches("/workspace/xe\u0301") and not rules.matches("/workspace/xy")


def test_it_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(set_of(["*.pem"]))).matches("/workspace/a.pem")
