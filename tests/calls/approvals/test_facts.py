from gateway.calls.approvals.facts import facts_about
from gateway.calls.approvals.question import Question


def test_a_question_stored_without_a_summary_still_names_its_changes_and_claims_no_counts():
    stored = {
        "workspace": "w",
        "tool": "Bash",
        "input": {},
        "target": None,
        "reason": "",
        "parts": [],
        "exact_grant": [],
        "wider_grant": [],
        "change_set_id": "chg_1",
        "diff_truncated": True,
        "diff": "# Git: config remote.up.url is removed\n",
        "effects": {"state": "pending", "count": 3, "changes": [{"path": "a", "kind": "added"}]},
    }
    facts = {each.label: each.text for each in facts_about(Question.model_validate(stored), "/")}
    assert facts["Changed"] == "3 files, lines not counted: 3 not compared"
    assert (facts["Adds"], facts["And"]) == ("a: not compared", "2 more files")
    assert facts["Git"].endswith("config remote.up.url is removed")
    assert "callgate diff chg_1 PATH" in facts["Not in the diff"]
