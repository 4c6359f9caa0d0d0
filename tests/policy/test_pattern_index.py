import random
import re

import pytest

from gateway.policy.pattern_index import build_index
from gateway.policy.rules.paths import read_globs
from tests.support.policy import operator_files, policy_of, read, session_in


def test_files_a_thousand_rules_in_small_groups():
    shapes = ["src/mod{}/**", "*.ext{}", "secret{}*", "src/*/part{}*/**"]
    texts = [shape.format(number) for shape in shapes for number in range(250)]
    index = build_index([(read_globs(text, restricts=True)[0].and_below(), {}) for text in texts])
    assert "always" not in index
    assert max(map(len, [*index["by_word"].values(), *index["by_piece"].values()])) == 1


@pytest.mark.parametrize(("rounds", "more"), [(12, 0), (3, 400)])
async def test_rego_finds_through_the_index_what_python_finds_by_trying_every_rule(
    tmp_path, rounds, more
):
    generator = random.Random(11)
    words = ["a", "ab", "b.c", "é", "x y", "[a]", "c-1"]
    globs = [*words, "*", "**", "a*", "*.c", "?b", "[a-c]b", "*-*"]

    def path_of(choices, most):
        return "/".join(generator.choices(choices, k=generator.randint(1, most)))

    verdicts = []
    async with policy_of(operator_files(tmp_path)) as policy:
        for _ in range(rounds):
            texts = [f"{path_of(globs, 3)}/{generator.choice(words)}" for _ in range(25)]
            texts += [f"*n{number}é*" for number in range(more)]
            regexes = [
                glob.and_below().regex
                for text in texts
                for glob in read_globs(text, restricts=True)
            ]
            session = session_in(deny=[f"Read({text})" for text in texts])
            for _ in range(25):
                path = f"/workspace/{path_of(words, 4)}"
                path += f"/n{generator.randrange(3 * more)}é" if more else ""
                denied = (await policy.replay(session, read(path), {})).verdict == "deny"
                assert denied == any(re.match(regex, path) for regex in regexes), (path, texts)
                verdicts.append(denied)
    assert 0.1 < sum(verdicts) / len(verdicts) < 0.9
