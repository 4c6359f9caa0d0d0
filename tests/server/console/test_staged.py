"""Reviewing staged work, as a browser with no script sees it."""

import pytest

from tests.server.console.visitor import new_token, parsed, words
from tests.support.copies import program


@pytest.fixture
def staged(gateway):
    session = gateway.session(mode="bypassPermissions", staged=True)
    yield session
    gateway.approver.post(f"{session.path}/discard", json={})
    gateway.agent.delete(session.path)


def answer(visitor, page, action, *labels):
    """Sends the page's form, with the boxes of these labels ticked."""
    form = page.select_one("form.card")
    boxes = {box["aria-label"]: box["value"] for box in form.select("[name=path]")}
    fields = {each["name"]: each["value"] for each in form.select("[type=hidden]")}
    ticked = [boxes[label] for label in labels]
    return visitor.post(form["action"], data={**fields, "action": action, "path": ticked})


def titles(page):
    return [words(each) for each in page.select(".file .title")]


def test_an_ended_sessions_work_is_found_from_the_queue_and_settled_by_file(
    gateway, staged, approver
):
    (gateway.workspace / "old name").write_text("moved\n")
    staged.bash("cat 'old name' > 'new name'; rm 'old name'")
    program(staged, {".envrc": "1\n", "<b>\n%41": "1\n2\n"})
    staged.end()
    assert approver.page("/approvals").select_one(".notice a")["href"] == "/console/staged"
    assert approver.get("/console/pulse").json()["staged"] == 1
    path = approver.page("/staged").select_one(".row")["href"].removeprefix("/console")
    page, odd, renamed = approver.page(path), '"<b>\\n%41"', "old name -> new name"
    assert titles(page) == ["Would ask Added .envrc +1", f"Added {odd} +2", f"Renamed {renamed}"]

    assert answer(approver, page, "apply ticked").status_code == 422
    page = parsed(answer(approver, page, "apply ticked", odd, renamed))
    assert titles(page) == ["Would ask Added .envrc +1"]
    assert "Nothing is staged" in words(parsed(answer(approver, page, "discard all")))
    assert {each.name for each in gateway.workspace.iterdir()} == {"<b>\n%41", "new name"}
    assert approver.page("/approvals").select(".notice") == []


def test_an_answer_is_bound_to_the_diff_that_was_shown(gateway, staged, approver):
    staged.bash("echo 1 > seen")
    page = approver.page(f"/staged/{staged.id}")
    staged.bash("echo 2 > unseen")
    refused = answer(approver, page, "apply all")
    assert (refused.status_code, len(titles(parsed(refused)))) == (409, 2)
    assert approver.submit(f"/staged/{staged.id}", action="apply all").status_code == 422
    assert not (gateway.workspace / "seen").exists()


def test_a_conflict_names_its_files_and_keeps_the_ticks(gateway, staged, approver):
    staged.bash("echo theirs > both; echo 1 > calm")
    page = approver.page(f"/staged/{staged.id}")
    (gateway.workspace / "both").write_text("mine\n")
    page = parsed(answer(approver, page, "apply ticked", "both", "calm"))
    assert words(page.select_one("[role=alert] ul")) == "both"
    assert titles(page) == ["Conflict Added both +1", "Added calm +1"]
    assert len(page.select("[checked]")) == 2


def test_only_an_approver_with_the_pages_token_can_apply(gateway, staged, approver, visit):
    staged.bash("echo 1 > guarded")
    path = f"/staged/{staged.id}"
    revision = approver.page(path).select_one("[name=revision]")["value"]
    fields = {"action": "apply all", "revision": revision}
    auditor = visit(new_token(gateway, "reader", "auditor")["token"])
    assert auditor.page(path).select("[name=action], [name=path]") == []
    assert auditor.submit(path, **fields).status_code == 403
    assert approver.post(f"/console{path}", data={"csrf": "forged", **fields}).status_code == 403
    assert not (gateway.workspace / "guarded").exists()
    assert approver.submit(path, **fields).status_code == 200
    assert (gateway.workspace / "guarded").exists()
