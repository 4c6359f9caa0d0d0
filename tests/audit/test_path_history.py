import json

import pytest
from sqlalchemy import make_url

from gateway.audit.filters import EventFilter
from gateway.audit.redaction import Redactor
from gateway.audit.search import search
from gateway.core.changes import ChangeSet, FileChange, Version
from gateway.core.decisions import Decision
from gateway.core.events import Event
from gateway.sessions.changes.events import ChangeActor, judged, settled
from gateway.store.paging import Window
from gateway.store.read_only import snapshot
from tests.support.record import Record

OLD, NEW = Version("file", 0o644, "a" * 64, 1), Version("file", 0o644, "b" * 64, 1)
RULE = "Bash(make) allows it"


@pytest.fixture
def record(tmp_path, database_url):
    class Either(Record):
        url = make_url(database_url)

    return Either(tmp_path)


def actor(call, tenant="default"):
    return ChangeActor(tenant, "agent", "ses_1", call, "main")


def changing(name, *paths):
    return ChangeSet(name, tuple(FileChange(f"/workspace/{path}", OLD, NEW) for path in paths))


def verdict(word):
    return Decision(verdict=word, stage="settings", reason=word, policy_revision="r", trace=())


def call(name, *paths, by=None, grants=(), state="applied", answered_by=None, tenant="default"):
    changes, who = changing(f"chg_{name}", *paths), actor(name, tenant)
    allowed = {"verdict": "allow", "reason": RULE, "grant_ids": list(grants)}
    return [
        Event("call.decided", tenant, "agent", "ses_1", name, by, allowed),
        *(judged(who, changes, verdict("ask")) if answered_by else ()),
        *judged(who, changes, verdict("allow" if state else "ask")),
        *(settled(who, changes, state, decided_by=answered_by) if state else ()),
    ]


def undo(name, reverted, *paths):
    return settled(
        actor(None), changing(name, *paths), "applied", decided_by="ann", undoes=reverted
    )


def history(record, path, **wanted):
    changes, after = [], None
    with snapshot(record.url) as connection:
        while True:
            page = search(connection, EventFilter(path=path, **wanted), Window(after, 2))
            changes += page.changes
            if (after := page.next) is None:
                return changes


async def test_each_change_names_who_or_what_allowed_it(record):
    await record.write(
        Event("grant.created", "default", decided_by="cy", details={"grant_id": "grant_1"}),
        *call("ruled", "src/a.py", "README"),
        *call("asked", "src/a.py", by="ann"),
        *call("granted", "src/a.py", grants=["grant_1"]),
        *call("reviewed", "src/a.py", by="ann", answered_by="bo"),
        *call("refused", "src/a.py", state="discarded", answered_by="bo"),
        *call("waiting", "src/a.py", state=None),
        *call("foreign", "src/a.py", tenant="other"),
    )
    found = history(record, "src", tenant="default")
    assert [(each.call_id, each.state, each.approved_by, each.basis) for each in found] == [
        ("ruled", "applied", None, RULE),
        ("asked", "applied", "ann", "ann approved the call"),
        ("granted", "applied", "cy", "cy's standing approval grant_1"),
        ("reviewed", "applied", "bo", "bo approved the change"),
        ("refused", "discarded", None, "Refused by bo: ask"),
        ("waiting", "pending", None, "ask"),
    ]
    assert (found[0].path, found[0].before, found[0].after) == ("src/a.py", OLD.digest, NEW.digest)
    assert [each.call_id for each in history(record, "*.py", decided_by="ann")] == ["asked"]


async def test_an_undo_counts_for_the_paths_it_restored_until_it_is_undone(record):
    def states():
        return [(each.path, each.state) for each in history(record, ".")]

    await record.write(*call("one", "a", "skipped"), *undo("undo_1", ["chg_one"], "a"))
    assert states() == [("a", "undone"), ("skipped", "applied"), ("a", "applied")]
    await record.write(*undo("undo_2", ["undo_1"], "a"))
    assert states() == [("a", "applied"), ("skipped", "applied"), ("a", "undone"), ("a", "applied")]


async def test_no_path_of_a_large_set_is_cut_or_counted_twice(record):
    paths = [f"{'long/' * 900}x", 'odd\n%_\\"', *(f"d/{n}" for n in range(700))]
    await record.write(*call("big", *paths, "\udcff", answered_by="bo"))
    assert [each.path for each in history(record, "**")] == [*paths, "\\xff"]
    assert len(history(record, "d/699")) == len(history(record, "odd?%_*")) == 1


async def test_an_export_of_a_path_holds_its_approval_and_verifies(record):
    await record.write(*call("one", "a", by="ann"), *call("two", "b"))
    lines = record.export(path="a")
    assert [(each["event"], each["decided_by"]) for each in map(json.loads, lines[:-1])] == [
        ("call.decided", "ann"),
        ("changes.judged", None),
        ("changes.applied", None),
    ]
    assert json.loads(lines[-1])["filter"] == {"path": "a"}


def test_a_secret_in_a_name_is_redacted_and_nothing_else_is():
    redactor = Redactor()
    redactor.add("our/own-secret", "a" * 8)
    changes = changing("chg_1", "token=x/evil.py", "in/our/own-secret", "plain")
    [event] = judged(actor("one"), changes, verdict("allow"))
    files = redactor.fields(event.details)["files"]
    assert [each["path"] for each in files] == [
        "token=[redacted]/evil.py",
        "in/[redacted]",
        "plain",
    ]
    assert {each["before"] for each in files} == {OLD.digest}
