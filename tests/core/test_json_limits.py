import json
import random

import pytest

from gateway.core.json_limits import ValueCounter, too_many_values


def generated(chance, depth=0):
    """A value, and how many marks of punctuation lie outside its strings."""
    text = "".join(chance.choices('\\",[{}]é\n', k=chance.randrange(8)))
    if depth > 3 or chance.random() < 0.3:
        return text, 0
    parts = [generated(chance, depth + 1) for _ in range(chance.randrange(1, 4))]
    marks = len(parts) + sum(count for _, count in parts)
    if chance.random() < 0.5:
        return [value for value, _ in parts], marks
    return {f"{text}{place}": value for place, (value, _) in enumerate(parts)}, marks


def test_the_count_ignores_strings_wherever_the_text_is_split():
    chance = random.Random(1)
    for _ in range(500):
        value, marks = generated(chance)
        text, counter, size = json.dumps(value).encode(), ValueCounter(), chance.randrange(1, 9)
        for start in range(0, len(text), size):
            counter.feed(text[start : start + size])
        assert counter.count == marks, text


@pytest.mark.parametrize("unit", ["{},", "0,", "[", '""'])
def test_a_flood_of_tiny_values_is_too_many_unless_it_is_in_a_string(unit):
    assert too_many_values(unit * 300_000)
    assert not too_many_values(json.dumps([unit * 300_000]))
