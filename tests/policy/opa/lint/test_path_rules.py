"""What the operator's rules can see of a path, read from a real `opa parse`."""

import pytest

from gateway.policy.opa.lint.parser import RegoParser
from gateway.policy.opa.lint.path_rules import find_path_rules

pytestmark = pytest.mark.asyncio

LOOP = 'deny contains "no" if { some p in input.reads; p == "/a" }'
QUOTE = 'sprintf("read %s?", [input.args.file_path])'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (LOOP, "additive"),
        (LOOP.replace("deny", "allow"), "unasked"),
        (LOOP.replace("reads", "writes"), "unasked"),
        ('ask contains "all" if input.tool == "Read"', "unasked"),
        ('ask contains "no" if input.args.command == "x"', "unasked"),
        (f'ask contains {QUOTE} if input.tool == "Read"', "unasked"),
        (f"ask contains m if m := {QUOTE}", "unasked"),
        (f'ask contains m if {{ m := {QUOTE}; contains(m, "/a") }}', "one by one"),
        (f'ask contains {QUOTE} if input.args.file_path == "/a"', "one by one"),
        ("deny contains data.reasons[input.args.file_path]", "one by one"),
        ('deny contains "no" if { some p in input.reads; count(input.reads) == 1 }', "one by one"),
        ('deny contains "no" if not ok\nok if { some p in input.reads; p == "/a" }', "one by one"),
        ('import input.reads as r\ndeny contains "no" if r[0] == "/a"', "one by one"),
        ('deny contains "no" if object.get(input, "reads", [])[0] == "/a"', "one by one"),
    ],
)
async def test_how_a_policy_must_be_asked_about_reading(tmp_path, text, expected):
    parsed = await RegoParser(tmp_path).parse({"/a.rego": f"package callgate.custom\n{text}\n"})
    [module] = parsed.modules
    rules = find_path_rules([module], lambda *_: False)["reads"]
    assert ("unasked" if not rules else "additive" if rules.additive else "one by one") == expected


@pytest.mark.parametrize(("test", "volatile"), [("true", False), ("time.now_ns() > 0", True)])
async def test_an_answer_that_depends_on_the_clock_is_volatile(tmp_path, test, volatile):
    text = f"package callgate.custom\n{LOOP[:-1]}; {test} }}\n"
    parsed = await RegoParser(tmp_path).parse({"/a.rego": text})
    assert find_path_rules(parsed.modules, lambda *_: False)["reads"].volatile is volatile
