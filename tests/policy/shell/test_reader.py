import random
from contextlib import suppress

import pytest

from gateway.core.errors import InvalidInput
from gateway.core.sessions import ShellState
from gateway.policy.shell import Target, index_command_rules, read_script
from tests.policy.shell.scripts import NOISE, generate


def last(text, **state):
    script = read_script(text, ShellState(**state))
    assert not script.opaque
    return script.commands[-1]


def paths(targets):
    return {target.path.removeprefix("/workspace/") for target in targets}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cd a && cat x", {"a/x"}),
        ("cd a; cat x", {"a/x", "x"}),
        ("cd a || exit 1; cat x", {"a/x"}),
        ("cd a || cat x", {"x"}),
        ("(cd a); cd b | true; cd c & cat x", {"x"}),
        ("if cd a; then cat x; fi", {"a/x"}),
        ("cd a && cd ../b && cat ./link/../x", {"b/link/../x"}),
        ("cd && cat x ~/y '~/z'", {"/home/agent/x", "/home/agent/y", "/home/agent/~/z"}),
        ("f=.env; cat $f", {".env"}),
        ("grep -A 2 -e .env -f list a", {"a", "list"}),
        ("grep .env a", {"a"}),
        ("jq --arg k v .env a", {"a"}),
        ("git -C api show HEAD:.env", {"api/.env"}),
    ],
)
def test_reads_follow_the_directory_and_skip_what_is_no_file(text, expected):
    assert paths(last(text).reads) == expected


def test_a_glob_is_marked_and_its_literal_parts_are_escaped():
    command = last("rm '*' *.o", cwd="/workspace/[a]")
    assert command.removes == (Target("/workspace/[a]/*"), Target("/workspace/[[]a]/*.o", True))


def test_a_move_removes_its_source_and_may_write_inside_its_target():
    command = last("mv src/a dir/ > log 2>/dev/null")
    assert paths(command.removes) == {"src/a"}
    assert paths(command.writes) == {"dir", "dir/a"}
    assert paths(command.redirects) == {"log"}


@pytest.mark.parametrize(
    "text",
    ['cd "$d" && touch x', "while true; do cd ..; done; touch x", "f=a; read f; touch $f"],
)
def test_a_target_that_cannot_be_told_is_marked(text):
    assert last(text).unknown_write


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("timeout 9 pytest -q", "pytest:*"),
        ("git -C api commit -m x", "git commit:*"),
        ("npm run build -- -w", "npm run build:*"),
        ("python3 -m pytest -q", "python3 -m pytest:*"),
        ("python3 x.py", None),
        ("uv run python x.py", None),
        ("sudo make", None),
        ("rm -rf build", None),
        ("git -c a=b commit", None),
    ],
)
def test_a_wider_rule_is_offered_unless_it_would_allow_anything(text, expected):
    (part,) = [c for c in read_script(text, ShellState()).commands if c.needs_allow]
    assert part.wider_specifier == expected


def test_a_command_meets_only_the_rules_that_start_as_it_does():
    index = index_command_rules(
        ((str(n), f"npm run task{n}:*", False) for n in range(1000)), restricts=True
    )
    keys = last("npm run task7 -- -w").facts["keys"]
    assert [rule["id"] for key in keys for rule in index["by_words"].get(key, [])] == ["7"]


@pytest.mark.parametrize("form", ["npm run task{}:*", "rm -rf /srv/a{}/*", "git push --flag{}:*"])
def test_rules_that_differ_in_one_word_are_filed_apart(form):
    index = index_command_rules(
        ((str(n), form.format(n), False) for n in range(1000)), restricts=True
    )
    (filed,) = index["by_token"].values()
    assert max(map(len, filed.values())) <= 2


@pytest.mark.parametrize("delimiter", ["E", "'E'"])
def test_a_large_here_document_is_read(delimiter):
    body = "print('it costs \\$5 (or so)')\n" * 30_000
    assert paths(last(f"cat > a.py <<{delimiter}\n{body}E").redirects) == {"a.py"}


EXCESSIVE = {
    "substitutions": "echo " + "$(echo " * 5_000 + ")" * 5_000,
    "subshells": "( " * 5_000 + "ls" + " )" * 5_000,
    "parameters": "echo " + "${a:-" * 5_000,
    "wrappers": "nice " * 5_000 + "ls",
    "evals": "eval " * 5_000 + "ls",
    "commands": "ls;" * 300_000,
    "words": "echo " + "a " * 400_000,
    "calls": "f0() { :; };" + "".join(f"f{n + 1}() {{ f{n}; f{n}; }};" for n in range(30)),
}


@pytest.mark.parametrize("kind", EXCESSIVE)
def test_text_past_a_limit_is_refused(kind):
    with pytest.raises(InvalidInput, match="more than"):
        read_script(EXCESSIVE[kind], ShellState())


@pytest.mark.slow
def test_mangled_text_is_read_or_refused_and_never_crashes():
    generator = random.Random(2)
    read = 0
    for _ in range(1_500):
        text = generate(generator)
        cut = generator.randrange(len(text))
        with suppress(InvalidInput):
            script = read_script(
                text[:cut] + generator.choice(NOISE) + text[cut + 3 :], ShellState()
            )
            read += bool(script.commands or script.opaque)
    assert read > 1_400


def test_a_stored_standing_approval_still_matches_a_piped_compound_command():
    """Released gateways stored this very text, which names the classes of the syntax tree."""
    *_, piped = read_script("(true) | python3", ShellState()).commands
    assert piped.exact_specifier == (
        "Subshell(body=Simple(source='true', words=[Word(source='true', "
        "parts=(Text(value='true', quoted=False),))], redirects=[])) | python3"
    )
