import random
import re
from contextlib import suppress

import pytest

from gateway.policy.rules.domains import domain_pattern, host_subject
from gateway.policy.rules.grammar import read_rule


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("Bash(tox", r"must end with \)"),
        ("bash(rm:*)", "did you mean Bash"),
        ("Webfetch", "did you mean WebFetch"),
        ("Raed(.env)", "did you mean Read"),
        ("curl", r"write Bash\(curl:\*\)"),
        ("rm -rf", "write Tool"),
        ("mcp_db_query", "mcp__<server>__<tool>"),
        ("Bash()", "name nothing"),
        ("Bash(rm:*), Bash(curl:*)", "a string of its own"),
        ("Bash(git\N{NO-BREAK SPACE}push)", "invisible"),
        ("Bash(command:rm *)", r"write Bash\(rm \*\)"),
        ("Read(file_path:.env)", r"write Read\(.env\)"),
        ("Read(secrets:*)", r"folder/\*\*"),
        (r"Read(secrets\key)", "separate folders with /"),
        ("Read($HOME/.ssh)", "not expanded"),
        ("Read(*a*a*a*a*b)", "at most 4"),
        ("WebFetch(a.test)", "domain:"),
        ("WebFetch(domain:https://a.test)", "the host alone"),
        ("mcp__db(query)", "parameter:value"),
    ],
)
def test_a_restriction_that_could_never_apply_is_refused_with_its_cure(text, cure):
    with pytest.raises(ValueError, match=cure):
        read_rule(text, "team.json", restricts=True)


@pytest.mark.parametrize("text", ["*", "mcp__*", "B*", "Bash(timeout:5)", "Edit(!a)"])
def test_some_forms_can_only_restrict(text):
    read_rule(text, "team.json", restricts=True)
    with pytest.raises(ValueError, match="only"):
        read_rule(text, "team.json", restricts=False)


@pytest.mark.parametrize(
    ("text", "specifier"),
    [
        (" Bash (rm:*) ", "rm:*"),
        ("Bash(*)", None),
        ('Bash(echo ":)")', 'echo ":)"'),
        (r"Bash(python -c print\(1\))", "python -c print(1)"),
        ("Bash(command:*)", "command:*"),
    ],
)
def test_reads_the_specifier(text, specifier):
    assert read_rule(text, "team.json", restricts=True).specifier == specifier


@pytest.mark.parametrize(
    ("domain", "host", "port", "matches"),
    [
        ("Example.COM.", "example.com", 443, True),
        ("example.com", "api.example.com", 443, False),
        ("*.example.com", "a.b.example.com", 443, True),
        ("*.example.com", "example.com", 443, False),
        ("example.*", "example.org", 443, True),
        ("example.*", "example.evil.com", 443, False),
        ("bücher.test", "xn--bcher-kva.test", 443, True),
        ("*:22", "a.test", 22, True),
        ("a.test:22", "a.test", None, False),
        ("a.test", "a.test", None, True),
        ("[0::1]:80", "::1", 80, True),
        ("10.0.0.*", "10.0.0.7", 80, True),
    ],
)
def test_domains(domain, host, port, matches):
    assert bool(re.match(domain_pattern(domain).regex, host_subject(host, port))) == matches


def test_any_text_is_read_or_refused_and_never_crashes():
    generator = random.Random(7)
    pieces = [*"ab./*?[]{},!^-\\:()~ é", "**", "..", "domain:"]
    read = 0
    for _ in range(4000):
        tool = generator.choice(["Read", "Edit", "WebFetch", "Skill", "mcp__a"])
        specifier = "".join(generator.choices(pieces, k=generator.randint(1, 7)))
        with suppress(ValueError):
            rule = read_rule(f"{tool}({specifier})", "", restricts=True)
            for pattern in (*rule.patterns, *(glob.and_below() for glob in rule.globs)):
                re.compile(pattern.regex)
            read += 1
    assert read > 1000
