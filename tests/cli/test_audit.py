"""The commands on a state directory with no gateway running."""

import json
import sys
from itertools import islice

import pytest

from gateway.audit.filters import EventFilter
from gateway.cli.event_feed import PAGE, last_lines, open_feed
from gateway.cli.main import main
from gateway.core.events import Event
from tests.support.record import Record, numbered


@pytest.fixture
async def record(tmp_path):
    record = Record(tmp_path / "state")
    await record.write(*map(numbered, range(5)))
    return record


@pytest.fixture
def audit(record, monkeypatch, capsys):
    def run(*arguments):
        words = ["callgate", "audit", *arguments, "--state-dir", record.state_dir]
        monkeypatch.setattr(sys, "argv", list(map(str, words)))
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr().out

    monkeypatch.chdir(record.state_dir.parent)
    return run


def numbers(events):
    return [event["details"]["number"] for event in events]


def test_verify_names_the_first_bad_event_and_fails(record, audit):
    code, text = audit("verify")
    assert (code, text.splitlines()[0]) == (0, "ok: 5 events verified")
    assert audit("verify", "--head", text.split()[-1])[0] == 0
    assert audit("verify", "--head", f"1:6:{'0' * 64}")[0] == 1
    record.sql("DELETE FROM events WHERE seq IN (2, 4)")
    assert audit("verify") == (1, "FAILED event 1:2: is missing, or out of its place\n")
    assert json.loads(audit("verify", "--json")[1])["ok"] is False
    assert audit("export")[0] == 1


@pytest.mark.parametrize(
    ("encoding", "newline", "expected"),
    [("utf-8", "\n", "ok: 5"), ("utf-8-sig", "\r\n", "ok: 5"), ("utf-16", "\r\n", "UTF-8")],
)
def test_an_export_verifies_with_no_database(record, audit, tmp_path, encoding, newline, expected):
    file = tmp_path / "export.jsonl"
    file.write_text(audit("export")[1], encoding=encoding, newline=newline)
    (record.state_dir / "callgate.db").unlink()
    assert expected in audit("verify", "--file", file)[1]


async def test_query_streams_every_page_as_one_document(record, audit):
    await record.write(*map(numbered, range(5, PAGE + 9)))
    assert numbers(json.loads(audit("query", "--json")[1])["items"]) == list(range(PAGE + 9))
    assert numbers(json.loads(audit("query", "--json", "--limit", 2)[1])["items"]) == [0, 1]
    assert json.loads(audit("query", "--json", "--until", "1d")[1]) == {"items": []}
    assert "--since" in json.loads(audit("query", "--json", "--since", "soon")[1])["error"]


async def test_tail_shows_the_last_events_and_their_text_cannot_drive_a_terminal(record, audit):
    assert numbers(map(json.loads, audit("tail", "-n", 2, "--json")[1].splitlines())) == [3, 4]
    await record.write(Event("call.received", "t", details={"input": {"command": "a\n\x1b[2Jb"}}))
    assert audit("tail", "-n", 1)[1].endswith("a\\n\\x1b[2Jb\n")


async def test_following_gives_each_new_event_once(record):
    with open_feed(None, record.state_dir, None, None) as feed:
        followed = map(json.loads, last_lines(feed, EventFilter(), 2, follow=True))
        assert numbers(islice(followed, 2)) == [3, 4]
        for batch in ([5, 6], [7]):
            await record.write(*map(numbered, batch))
            assert numbers(islice(followed, len(batch))) == batch


def test_a_damaged_event_points_to_verify(record, audit):
    record.sql("UPDATE events SET line = '{' WHERE seq = 5")
    code, text = audit("tail", "--json")
    assert code == 1
    assert "callgate audit verify" in text
