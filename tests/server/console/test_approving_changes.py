"""An approval of what a command did, as a browser with no script sees it."""

import pytest

from tests.server.console.visitor import parsed, words
from tests.support.copies import program
from tests.support.gateway import eventually


def card_of(approver, call, path="/approvals"):
    return approver.page(path).select_one(f"#{call['approval_id']}")


@pytest.fixture
def unattended(gateway):
    """Only its changes ask, and only if they include `.envrc`."""
    session = gateway.session(mode="bypassPermissions")
    yield session
    session.end()


def test_a_card_shows_the_files_the_exit_code_and_the_output_as_text(gateway, unattended, approver):
    gateway.script("fix", stdout="<b>done\x1b\n", exit_code=3)
    card = card_of(approver, program(unattended, {".envrc": "<i>\n"}, then="fix"))
    assert words(card.select_one(".totals")) == "Changed 1 file, +1 -0 Exit code 3"
    assert words(card.select_one(".file")) == "Added .envrc +1 @@ -0,0 +1 @@ +<i>"
    assert words(card.select_one(".output")) == "<b>done U+001B"


@pytest.mark.docker
@pytest.mark.extended
def test_a_trial_is_marked_and_can_be_allowed_for_its_paths(gateway, session, approver):
    (gateway.workspace / "src").mkdir()
    (gateway.workspace / "src/was").write_text("1\n")
    call = session.bash("mv src/was src/is")
    card = card_of(approver, call)
    assert [words(each) for each in card.select(".file")] == ["Renamed src/was -> src/is"]
    rule = words(card.select_one(".choice code"))
    assert rule.endswith(" when it changes only src")
    approver.submit(f"/approvals/{call['approval_id']}", verdict="allow", scope="session")
    assert gateway.ended(call)["effects"]["state"] == "applied"
    assert words(approver.page("/grants").select_one(".rule")) == rule
    assert rule in gateway.cli("grants", "list").stdout
    for path in (f"/calls/{call['id']}", f"/sessions/{session.id}"):
        assert words(approver.page(path).select_one(".is-tried")) == "Tried"


@pytest.mark.docker
@pytest.mark.extended
def test_a_dropped_trial_leads_with_its_host_which_no_waiting_call_is_blamed_for(session, approver):
    waiting = session.bash("touch waiting")
    call = session.bash("python3 -c 'import urllib.request as u; u.urlopen(\"http://pkgs.test\")'")
    assert "tried to reach pkgs.test" in words(card_of(approver, call).select_one(".preface"))
    eventually(lambda: approver.page(f"/calls/{call['id']}").select(".hosts"))
    assert approver.page(f"/calls/{waiting['id']}").select(".hosts") == []


def test_a_large_change_is_approved_on_its_own_page_and_the_rest_is_one_link_away(
    unattended, approver
):
    files = {f"gen/{n}": f"{n}\n" for n in range(20)} | {".envrc": "\0inside\n"}
    call = program(unattended, files)
    card = card_of(approver, call)
    assert card.select("button[value=allow]") == []
    assert "and 9 more files. In all: 21 added; 20 in gen/, 1 at the top" in words(card)
    assert "leaves out what changed in 1 file" in words(card.select_one(".notice"))
    binary = approver.get(card.select_one(".file a")["href"])
    assert "inside" in words(parsed(binary).select_one(".diff"))
    whole = card_of(approver, call, f"/approvals/{call['approval_id']}")
    assert (len(whole.select(".file")), len(whole.select("button[value=allow]"))) == (21, 1)
