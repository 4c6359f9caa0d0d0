"""Diffs and undo, as a browser with no script sees them."""

import pytest

from tests.server.console.visitor import new_token, parsed, words

pytestmark = pytest.mark.docker


def changed(gateway, session, command):
    return gateway.approve(session.bash(command))


@pytest.mark.extended
def test_a_call_is_undone_from_the_timeline_and_the_undo_is_undone(gateway, session, approver):
    call = changed(gateway, session, "echo '<script>' > '<b>'")
    entry = approver.page(f"/sessions/{session.id}").select_one(f"#{call['id']}")
    assert words(entry.select_one(".paths")) == "Added <b>"
    path = entry.select_one("form")["action"].removeprefix("/console")
    assert words(approver.page(path).select_one(".patch .added")) == "+<script>"
    assert approver.post(f"/console{path}", data={"csrf": "forged"}).status_code == 403
    assert (gateway.workspace / "<b>").exists()

    assert approver.submit(path).status_code == 303
    assert not (gateway.workspace / "<b>").exists()
    undo, original = approver.page(f"/sessions/{session.id}").select(".entry")
    assert (words(undo.select_one("button")), original.select("form")) == ("Undo this undo", [])
    approver.submit(f"/changes/{undo['id']}")
    assert (gateway.workspace / "<b>").exists()
    rows = approver.page("/record?path=<b>").select(".row")
    assert [words(row.select_one(".badge")) for row in rows] == ["Landed", "Undone", "Landed"]
    assert "approver approved the change" in words(rows[-1])


def test_a_conflict_names_the_file_and_offers_to_skip_it(gateway, session, approver, visit):
    changed(gateway, session, "echo 1 > saved; echo 2 > untouched")
    session.end()
    (gateway.workspace / "saved").write_text("by the user")
    path = f"/changes/{session.id}"
    auditor = visit(new_token(gateway, "reader", "auditor")["token"])
    assert auditor.page(path).select("main form") == []
    assert auditor.submit(path).status_code == 403

    refused = approver.submit(path)
    alert = parsed(refused).select_one("[role=alert]")
    assert (refused.status_code, words(alert.select_one("ul"))) == (409, "saved")
    done = approver.submit(path, skip_changed=alert.select_one("[name=skip_changed]")["value"])
    assert "1 had changed since" in words(parsed(approver.get(done.headers["location"])))
    assert (gateway.workspace / "saved").read_text() == "by the user"
    assert not (gateway.workspace / "untouched").exists()
