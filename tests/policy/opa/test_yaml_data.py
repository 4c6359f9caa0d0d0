import json
import random

import pytest

from gateway.core.errors import ConfigError
from gateway.policy.opa.programs import find_opa, run_opa
from gateway.policy.opa.sources import read_sources
from gateway.policy.opa.testing import run_policy_tests

TEXT = ["22:22", "1:30.5", "190:20:30", "=", "<<", "2030-01-01", "1.2.3", "tRue", "-n", "1e"]
AMBIGUOUS = [
    *("no", "on", "Yes", "OFF", "y", "010", "0755", "08", "09.5", "-0", "+1", "0o17", "0x1F"),
    *("0b11", "1_000", "1e3", "1.0e+3", "1.", ".5", ".inf"),
]
MERGES = """
base: &base {x: 1, kept: [a]}
middle: &middle {<<: *base, x: 2}
top: {<<: *middle, z: 3}
both: {<<: [*middle, *base]}
nested: {<<: {<<: *middle, x: 4}}
"""


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "data.yaml").write_text(text)
        return read_sources(tmp_path).data["data.yaml"]

    return run


@pytest.mark.parametrize("word", [*TEXT, *AMBIGUOUS, "1.10", "~", "NULL"])
def test_a_word_stays_as_written_in_a_list_and_as_a_key(read, word):
    assert read(f"a: [{word}]\nb:\n- {word}") == {"a": [word], "b": [word]}
    assert word == "<<" or read(f"{word}: 1") == {word: 1}


@pytest.mark.parametrize("word", AMBIGUOUS)
def test_a_setting_that_could_be_read_two_ways_is_refused_with_the_fix(read, word):
    with pytest.raises(ConfigError, match=r"data\.yaml:2: .* is ambiguous; write .* in quotes"):
        read(f"a: 1\nb: {word}")
    assert read(f"b: '{word}'") == {"b": word}


async def test_every_other_value_is_what_opa_itself_reads(read, tmp_path):
    plain = ["22", "-1", "0", "0.5", "0.50", "true", "False", "null", "~", "", "!!str 1", "! 12"]
    lines = [f"key{number}: {word}" for number, word in enumerate([*TEXT, *plain])]
    ours = read("\n".join([*lines, "list: [22, 0.5, true, null]", "22: a", MERGES]))
    loading = ("eval", "--format=raw", "--data=data.yaml", "data")
    assert ours == json.loads((await run_opa(await find_opa(), *loading, cwd=tmp_path)).stdout)
    assert (ours["key0"], ours["top"]) == ("22:22", {"x": 2, "kept": ["a"], "z": 3})


def test_no_word_in_a_list_loses_its_spelling(read):
    dice = random.Random(4)
    words = ["".join(dice.choices("0011789._:+-eExob", k=dice.randint(1, 5))) for _ in range(2000)]
    words = [word for word in words if word != "-" and not word.endswith(":")]
    assert list(map(str, read("a:\n- " + "\n- ".join(words))["a"])) == words


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1: a\n'1': b", ":2: the key '1' appears twice"),
        ("a: &a {x: 1}\nb: {<<: *a, z: 1, z: 2}", ":2: the key 'z' appears twice"),
        ("a: {<<: {x: 1, x: 2}}", ":1: the key 'x' appears twice"),
        ("a: &a {x: 1}\nb: {<<: *a, <<: *a}", ":2: the key '<<' appears twice"),
        ("a: &k x\nb: {x: 1, *k : 2}", ":2: the key 'x' appears twice"),
        ("[a]: 1", ":1: a key must be text"),
        ("a: &a [*a]", ": Circular"),
        ("a: !!bool maybe", ": 'maybe'"),
    ],
)
def test_what_json_cannot_hold_is_refused(read, text, message):
    with pytest.raises(ConfigError, match=f"data.yaml{message}"):
        read(text)


async def test_the_operators_tests_see_the_data_as_the_gateway_does(read, tmp_path):
    read("banned: [22:22, no, 010]")
    test = 'package p_test\ntest_it if data.banned == ["22:22", "no", "010"]'
    (tmp_path / "p_test.rego").write_text(test)
    assert [each.outcome for each in (await run_policy_tests(tmp_path)).tests] == ["passed"]
