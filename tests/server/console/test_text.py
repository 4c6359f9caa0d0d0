import random
import re

import pytest
from bs4 import BeautifulSoup

from gateway.core.decisions import Part
from gateway.core.text import shorten
from gateway.server.console.subject import lay_out
from gateway.server.console.text import coloured_diff, marked, shown


def soup(html):
    return BeautifulSoup(f"<pre>{html}</pre>", "html.parser").pre


def asking(*texts):
    return [Part(text=text, verdict="ask", reason="no rule") for text in texts]


@pytest.mark.parametrize(
    "character",
    "\0\x08\r\x1b\x7f\x85\xa0\xad\u200b\u2028\u202e\u2066\u3164\ufe0f\ufeff\U000e0041\ud800",
    ids=ord,
)
def test_a_character_that_cannot_be_seen_is_shown_by_its_code(character):
    assert shown(f"a{character}b") == f'a<span class="unseen">U+{ord(character):04X}</span>b'


def test_ordinary_text_is_left_alone():
    assert shown("naïve 日本語 🙂\tשם\n") == "naïve 日本語 🙂\tשם\n"


def test_a_flood_of_hidden_characters_is_spelt_out_without_an_element_each():
    assert shown("\u200b" * 6000) == "⟨U+200B⟩" * 6000


@pytest.mark.parametrize(
    ("command", "undecided", "marks"),
    [
        ("ls && git push", ["git push"], ["git push"]),
        ("# make\nmake; cmake", ["make"], ["make", "make"]),
        ("echo $(rm x)", ["rm x"], ["rm x"]),
        ("echo a >> 'out.txt'; ls", ["> /workspace/out.txt"], [">> 'out.txt'"]),
        ("ls; $tool", ["the command's name is a variable"], ["ls; $tool"]),
        (f"ls; rm {'a' * 300}", [shorten(f"rm {'a' * 300}", 200)], [f"rm {'a' * 300}"]),
        ("ls", [], []),
    ],
)
def test_what_no_rule_allows_is_marked(command, undecided, marks):
    assert [each.text for each in soup(marked(command, asking(*undecided)))("mark")] == marks


def test_any_command_can_be_read_back_from_its_markup():
    pieces = ["<mark>", "</pre>", "&amp;", "%s", '"', "\n", " ", "rm", "\u202e", "\r", "\\", "…"]
    generator = random.Random(7)
    for _ in range(500):
        command = "".join(generator.choices(pieces, k=generator.randint(1, 15)))
        starts = generator.choices(range(len(command)), k=3)
        page = soup(marked(command, asking(*(command[at : at + 6] for at in starts))))
        assert {each.name for each in page.find_all()} <= {"mark", "span"}
        assert re.sub(r"U\+(\w{4})", lambda code: chr(int(code[1], 16)), page.text) == command


def test_a_line_of_the_file_is_never_taken_for_a_diff_header():
    diff = "--- a\n+++ b\n@@ -1 +1 @@\n--- old\n+++ <b>new\n\\ cut\n"
    assert [(each["class"], each.text) for each in soup(coloured_diff(diff))("span")] == [
        (["hunk"], "@@ -1 +1 @@\n"),
        (["removed"], "--- old\n"),
        (["added"], "+++ <b>new\n"),
        (["note"], "\\ cut\n"),
    ]


def test_every_field_of_another_servers_tool_is_shown_under_its_own_name():
    subject = lay_out("mcp__db__run", {"description": "x", "rows": [{"id": "\u202e"}]})
    assert [block.label for block in subject.blocks] == ["description", "rows"]
    assert subject.has_hidden


@pytest.mark.parametrize("content", ["x" * 3001, "\n" * 41], ids=["wide", "tall"])
def test_a_short_diff_does_not_hide_that_the_input_is_long(content):
    fields = {"file_path": "a", "content": content}
    assert lay_out("Write", fields, diff="@@\n+x\n", brief=True).cut
    assert not lay_out("Write", fields, diff="@@\n+x\n").cut
