"""An approval of what a command did, as a browser with no script sees it."""

from tests.server.console.visitor import parsed, words
from tests.support.copies import program


def card_of(approver, call, path="/approvals"):
    return approver.page(path).select_one(f"#{call['approval_id']}")


def test_a_trial_is_shown_by_what_it_did_and_can_be_allowed_for_its_paths(
    gateway, session, approver
):
    gateway.script("fix", stdout="<b>done\x1b\n", exit_code=3)
    (gateway.workspace / "src").mkdir()
    call = session.bash("echo '<i>' > src/a.py; fix")
    card = card_of(approver, call)
    assert words(card.select_one(".totals")) == "Changed 1 file, +1 -0 Exit code 3"
    assert words(card.select_one(".file")) == "Added src/a.py +1 @@ -0,0 +1 @@ +<i>"
    assert words(card.select_one(".output")) == "<b>done U+001B"
    rule = words(card.select_one(".choice code"))
    assert "when it changes only src" in rule
    approver.submit(f"/approvals/{call['approval_id']}", verdict="allow", scope="session")
    assert gateway.ended(call)["effects"]["state"] == "applied"
    assert words(approver.page("/grants").select_one(".rule")) == rule
    assert rule in gateway.cli("grants", "list").stdout
    for path in (f"/calls/{call['id']}", f"/sessions/{session.id}"):
        assert words(approver.page(path).select_one(".is-tried")) == "Tried"


def test_a_large_change_is_approved_on_its_own_page_and_the_rest_is_one_link_away(
    session, approver
):
    call = program(session, {f"gen/{n}": f"{n}\n" for n in range(20)} | {"logo": "\0inside\n"})
    card = card_of(approver, call)
    assert card.select("button[value=allow]") == []
    assert "and 9 more files. In all: 21 added; 20 in gen/, 1 at the top" in words(card)
    assert "leaves out what changed in 1 file" in words(card.select_one(".notice"))
    binary = approver.get(card.select_one(".file a")["href"])
    assert "inside" in words(parsed(binary).select_one(".added"))
    whole = card_of(approver, call, f"/approvals/{call['approval_id']}")
    assert (len(whole.select(".file")), len(whole.select("button[value=allow]"))) == (21, 1)
