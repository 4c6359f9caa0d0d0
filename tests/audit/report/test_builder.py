"""Reports on logs that are written event by event, on each database."""

import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import make_url

from gateway.audit.filters import EventFilter
from gateway.audit.pruning import prune
from gateway.audit.report import files, reader, tally
from gateway.audit.report.builder import ReportBuilder
from gateway.cli.audit_report import as_text
from gateway.core.changes import ChangeSet, FileChange, Version
from gateway.core.decisions import Decision
from gateway.core.events import Event
from gateway.core.network import Destination
from gateway.core.pushes import Push, PushedRef
from gateway.core.values import new_id, now
from gateway.sandboxes.egress.checkpoints import Checkpoints
from gateway.sandboxes.egress.connections import ConnectionRecord
from gateway.sessions.changes.events import ITEMS_PER_EVENT, ChangeActor, judged, settled
from gateway.store.read_only import snapshot
from tests.audit.conftest import on_each_database
from tests.support.record import Record

OLD, NEW = Version("file", 0o644, "a" * 64, 1), Version("file", 0o644, "b" * 64, 1)
START = now() - timedelta(days=2)


@pytest.fixture
def either(tmp_path, database_url):
    class Either(Record):
        url = make_url(database_url)

    return Either(tmp_path)


def report_of(record, limit=1000, **wanted):
    builder = ReportBuilder(record.keyring, EventFilter(**wanted), limit)
    with snapshot(record.url) as connection:
        while builder.advance(connection):
            pass
        return builder.finish(connection)


def minute(number):
    return START + timedelta(minutes=number)


def at(number, events):
    return [replace(each, at=minute(number)) for each in events]


def actor(call="call_1", principal="agent"):
    return ChangeActor("default", principal, "ses_1", call, "main")


def changing(name, *paths):
    return ChangeSet(name, tuple(FileChange(f"/workspace/{path}", OLD, NEW) for path in paths))


def verdict(word):
    return Decision(verdict=word, stage="settings", reason=word, policy_revision="r", trace=())


def event(name, by=None, call="call_1", **details):
    return Event(name, "default", "agent", "ses_1", call, by, details)


def connection(host, verdict="allow", **details):
    return event("network.connection", host=host, port=443, verdict=verdict, **details)


def states(report):
    return {(each.path, each.state): each.count for each in report.files.items}


@on_each_database
async def test_every_path_counts_once_under_how_its_set_ended(either, monkeypatch):
    monkeypatch.setattr(reader, "_PAGE", 7)
    monkeypatch.setattr(files, "_SETS_BYTES", 10_000)
    chance, stories, expected = random.Random(3), [], Counter()
    for number in range(30):
        size = chance.choice([1, 2, 5, ITEMS_PER_EVENT, 2 * ITEMS_PER_EVENT + 1])
        paths = [f"f{each}" for each in chance.sample(range(600), size)]
        changes = changing(f"chg_{number}", *paths)
        who = actor(chance.choice([None, "call_1", f"call_{number}"]))
        state = chance.choice(["applied", "staged", "discarded", "pending"])
        story = judged(who, changes, verdict("ask")) if chance.random() < 0.5 else []
        story += judged(who, changes, verdict("allow"))
        stories.append(story + ([] if state == "pending" else settled(who, changes, state)))
        expected.update((path, state) for path in paths)
    shuffled = []
    while stories := [each for each in stories if each]:
        shuffled.append(chance.choice(stories).pop(0))
    await either.write(*at(0, shuffled))
    report = report_of(either, limit=5000)
    assert states(report) == expected
    assert (report.files.total, report.files.left_out) == (expected.total(), 0)


@on_each_database
async def test_a_period_counts_what_ended_in_it_though_it_began_before(either):
    changes = changing("chg_1", *map(str, range(ITEMS_PER_EVENT + 1)))
    grant = new_id("grant")
    asked = event("approval.requested", approval_id="apr_1", tool="Bash", reason="it asks")
    answer = {"approval_id": "apr_1", "verdict": "allow", "reason": None, "on_behalf_of": "alice"}
    granted = event("grant.created", "bob", grant_id=grant, rules=["Bash(make)"], scope="session")
    await either.write(
        *at(0, [event("call.received", tool="Bash", input={"command": "make"}), asked]),
        *at(0, judged(actor(), changes, verdict("ask"))),
        *at(10, [event("approval.decided", "relay", **answer)]),
        *at(10, settled(actor(), changes, "applied", decided_by="relay")),
        replace(granted, at=now()),
    )
    before, after = report_of(either, until=minute(5)), report_of(either, since=minute(5))
    assert (before.files.sums, before.approvals.sums) == ({"pending": 251}, {"pending": 1})
    assert after.files.sums == {"applied": 251}
    [approval] = after.approvals.items
    assert (approval.subject, approval.reason) == ("Bash make", "it asks")
    assert approval.approvers == ["relay for alice"]
    assert report_of(either, principal="relay").files == after.files

    since = now()
    allowed = {"verdict": "allow", "stage": "confirmation", "reason": "", "grant_ids": [grant]}
    await either.write(*[event("call.decided", tool="Bash", **allowed)] * 2)
    [used] = report_of(either, since=since).approvals.items
    assert (used.subject, used.approvers, used.count) == ("Bash(make)", ["bob"], 2)


async def test_an_undo_of_an_undo_applies_again_even_in_a_later_period(record):
    def undo(name, of):
        changes = changing(name, "a")
        return settled(actor(None, "alice"), changes, "applied", decided_by="alice", undoes=[of])

    first = changing("chg_0", "a")
    await record.write(
        *at(0, [*judged(actor(), first, verdict("allow")), *settled(actor(), first, "applied")]),
        *(each for n in (1, 2, 3) for each in at(n, undo(f"chg_{n}", f"chg_{n - 1}"))),
    )
    assert states(report_of(record, principal="agent")) == {("a", "applied"): 2, ("a", "undone"): 2}
    assert states(report_of(record, since=minute(2), until=minute(3))) == {("a", "applied"): 1}
    assert report_of(record, principal="another").events == 0


async def test_hosts_have_their_bytes_each_way_and_a_flood_is_owned_up_to(record):
    flood = [{"host": "odd.test", "count": 30}, {"host": "(others)", "count": 12}]
    await record.write(
        connection("api.test", bytes_sent=10, bytes_received=200, credential_sent=True),
        connection("api.test", bytes_sent=1, bytes_received=2, tool="WebFetch"),
        connection("cut.test", "deny", bytes_sent=7000, reason="over budget", rules=["a rule"]),
        event("network.refusals", verdict="deny", count=42, hosts=flood),
    )
    report = report_of(record)
    [cut, api] = report.hosts.items
    assert (api.host, api.count, api.bytes_sent, api.bytes_received) == ("api.test:443", 2, 11, 202)
    assert (api.with_credential, api.by_web_fetch, api.senders) == (1, 1, ["agent"])
    assert (cut.host, cut.bytes_sent, report.refused_hosts.total) == ("cut.test:443", 7000, 43)
    assert report.denials.sums == {"connection": 43}
    assert report.denials.items[0].rules == ["a rule"]
    assert report.gaps[0].startswith("42 refused connections came in floods")


async def test_a_push_counts_as_allowed_though_a_later_request_was_refused(record):
    ref = {"name": "refs/heads/main", "old": "1" * 40, "new": "2" * 40, "forced": True}
    push = {"allowed": True, "remote": "https://git.test/a.git", "refs": [ref]}
    huge = {"allowed": False, "remote": "https://git.test/b.git", "refs": [ref] * 500}
    counts = {"push_count": 4, "pushes_allowed": 1}
    await record.write(
        connection("git.test", "deny", bytes_sent=9, pushes=[push, *[huge] * 3], **counts),
        event("approval.requested", approval_id="apr_1", reason="", host="git.test", push=huge),
    )
    report = report_of(record)
    first, second, *_ = report.pushes.items
    assert (first.allowed, first.refs) == (True, "refs/heads/main forced to 222222222222")
    assert (second.allowed, second.refs.endswith(", and more")) == (False, True)
    assert report.approvals.items[0].subject.startswith("git push to https://git.test/b.git: refs")


@pytest.mark.parametrize("refs", [1, 100])
async def test_pushes_that_do_not_fit_in_their_event_are_counted_and_owned_up_to(record, refs):
    updates = tuple(PushedRef(f"refs/heads/{n}", "1" * 40, "2" * 40, False) for n in range(refs))
    carrying = ConnectionRecord(None, Destination(host="git.test", port=443))
    for number in range(15):
        carrying.note_push(Push(remote=f"https://git.test/{number}.git", refs=updates))
        if number < 12:
            carrying.note_push_allowed()
    await record.write(event("network.connection", **carrying.details()))
    report = report_of(record)
    assert (report.pushes.total, report.pushes.sums) == (15, {"allowed": 12, "refused": 3})
    assert report.pushes.left_out == 15 - len(report.pushes.items) > 0
    assert report.gaps[0].startswith(f"{report.pushes.left_out} pushes did not fit")


@on_each_database
async def test_a_connection_that_is_still_open_is_owned_up_to(either):
    sending = connection("api.test", bytes_sent=5_000_000)
    async with either.writer() as database:
        await Checkpoints(database).save({"1": sending, "2": replace(sending, tenant="other")})
    [gap] = report_of(either, tenant="default", session_id="ses_1").gaps
    assert gap.startswith("1 connection is still open") and "MB" in gap
    assert report_of(either, principal="another").gaps == []


@on_each_database
async def test_a_persons_report_has_what_a_relay_answered_for_them(either):
    answer = {"verdict": "allow", "reason": None}
    await either.write(
        event("approval.decided", "relay", approval_id="apr_1", on_behalf_of="a_b", **answer),
        event("approval.decided", "relay", approval_id="apr_2", on_behalf_of="axb", **answer),
        event("approval.decided", "relay", approval_id="apr_3", on_behalf_of="A_B", **answer),
        event("call.received", tool="X", input={"on_behalf_of": "a_b"}),
    )
    report = report_of(either, principal="a_b")
    assert ([each.id for each in report.approvals.items], report.calls) == (["apr_1", "apr_3"], 0)


async def test_strangers_cannot_crowd_denials_out_of_the_list(record):
    junk = ({"way": "api", "reason": f"The token is from `{n}`."} for n in range(10))
    await record.write(
        *(Event("auth.refused", "default", details=each) for each in junk),
        connection("real.test", "deny", reason="no"),
    )
    listed = report_of(record, limit=2).denials.items
    assert [(each.of, each.count) for each in listed] == [("sign_in", 10), ("connection", 1)]


async def test_a_long_list_is_cut_and_says_so_and_its_totals_are_whole(record, monkeypatch):
    monkeypatch.setattr(tally, "_RANKED", 20)
    await record.write(*(connection(f"h{n}.test", bytes_sent=n) for n in range(50)))
    report = report_of(record, limit=2)
    assert [each.host for each in report.hosts.items] == ["h19.test:443", "h18.test:443"]
    assert (report.hosts.left_out, report.hosts.sums["bytes_sent"]) == (48, sum(range(50)))
    assert any("48 connections of 50 not listed" in line for line in as_text(report))


async def test_pruning_is_named_where_it_can_matter(record):
    changes = changing("chg_1", "a", "b")
    async with record.writer() as database:
        await database.record(*at(0, judged(actor(), changes, verdict("allow"))))
        await database.record(*at(10, settled(actor(), changes, "applied")))
        await database.record(Event("session.created", "default", session_id="ses_2"))
        await prune(database, record.keyring, minute(5))
    report = report_of(record, session_id="ses_1")
    assert "have been pruned" in report.gaps[0]
    assert (report.files.sums, report.files.left_out) == ({"applied": 2}, 2)
    assert report_of(record, since=minute(1)).gaps == []
    assert report_of(record, session_id="ses_2").gaps == []


@pytest.mark.parametrize(
    "edit", ["line = replace(line, 'theirs', 'benign')", "tenant = 'default'", "seq = 9"]
)
async def test_an_altered_event_is_named_and_not_counted(record, edit):
    await record.write(connection("ours.test"), replace(connection("theirs.test"), tenant="other"))
    record.sql(f"UPDATE events SET {edit} WHERE seq = 2")
    report = report_of(record)
    assert [each.host for each in report.hosts.items] == ["ours.test:443"]
    assert (report.verified.ok, len(report.verified.problems)) == (False, 1)


async def test_no_text_can_drive_a_terminal_or_forge_a_line(record):
    await record.write(connection("a\n\x1b[2J", "deny", reason="b\nDenials: none"))
    assert all(line.isprintable() for line in as_text(report_of(record)))
