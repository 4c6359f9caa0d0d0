import json
import random

import pytest

from gateway.calls.idempotency import parse_key
from gateway.core.errors import InvalidInput


def test_a_quoted_key_is_the_bare_one():
    generator = random.Random(6)
    for _ in range(500):
        key = "".join(generator.choices('ab:/ "\\%', k=generator.randint(1, 20)))
        assert parse_key(json.dumps(key)) == key


@pytest.mark.parametrize("header", ["", '""', '"open', '"a" "b"', "k" * 256, "clé", "a\tb"])
def test_a_key_that_is_ambiguous_or_too_long_is_refused(header):
    with pytest.raises(InvalidInput, match="Idempotency-Key"):
        parse_key(header)
