import random
import re

import pytest

from gateway.core import automaton
from gateway.core.automaton import fits
from gateway.core.bounded import size_of
from gateway.policy.obeyed_files import OBEYED
from gateway.policy.secret_files import secret_patterns

ATOMS = ["a", "B", "é", "/", ".", r"\.", r"\[", "[^/]", "[a-b]", r"[^/\]\-]", "\\\n", r"\w", "k"]


def regex_from(chance, depth=2):
    def piece():
        if depth and chance.random() < 0.3:
            start = chance.choice(["(", "(?:", "(?i:", "(?s:"])
            return f"{start}{regex_from(chance, depth - 1)}){chance.choice(['', '?', '*'])}"
        return chance.choice(ATOMS) + chance.choice(["", "", "*", "+", "?"])

    branches = range(chance.choice([1, 1, 2]))
    return "|".join("".join(piece() for _ in range(chance.randint(0, 3))) for _ in branches)


def test_it_agrees_with_pythons_regexes():
    chance, matched = random.Random(20), 0
    for _ in range(600):
        regex = chance.choice(["{}", "(?s)^(?:{})$", "(?i)^(?:{})$"]).format(regex_from(chance))
        for _ in range(30):
            text = "".join(chance.choices("aAbBéÉ/.[]\n\u212a\udc80", k=chance.randint(0, 4)))
            assert fits(regex, text) == bool(re.fullmatch(regex, text)), (regex, text)
            matched += fits(regex, text)
    assert 2000 < matched < 16_000


def test_it_agrees_with_python_on_the_built_in_lists():
    [secrets], chance = secret_patterns(["/workspace"], ()), random.Random(21)
    names = [".env", ".ENV.local", "a.pem.example", ".ssh", "id_rsa", "vendor", ".Husky"]
    paths = ["/workspace/" + "/".join(chance.choices(names, k=2)) for _ in range(200)]
    for regex in (secrets.regex, *secrets.spared, OBEYED):
        found = [path for path in paths if fits(regex, path)]
        assert found == [path for path in paths if re.fullmatch(regex, path)] != []


def test_a_regex_that_would_backtrack_for_years_gets_its_answer():
    regex = "(?:/.*)?/" + "[^/]*_" * 40 + r"\.bak"
    assert not fits(regex, "/_" * 200 + "_" * 4000)
    assert fits(regex, "/_" * 200 + "_" * 4000 + ".bak")


@pytest.mark.parametrize("regex", ["(?=a)a", "(?!)", "a{2}", r"(a)\1", r"\ba", "(a", "a)", "[a"])
def test_syntax_that_it_does_not_read_is_an_error(regex):
    with pytest.raises(ValueError):
        fits(regex, "a")


def test_its_states_stay_within_their_bytes_and_the_answers_stay_right(monkeypatch):
    monkeypatch.setattr(automaton, "_KEPT_BYTES", 200_000)
    monkeypatch.setattr(automaton, "_automata", automaton._Automata())
    chance = random.Random(22)
    for _ in range(60):
        text = "".join(chance.choices("ab", k=200))
        assert fits(".*a" + "." * 30, text) == (text[-31] == "a")
        assert size_of(automaton._automata) < 200_000
