package callgate.changes_test

import data.callgate.changes
import data.callgate.fixtures_test as fixtures

test_each_path_gets_its_verdict if {
	every case in [
		[{"name": "/workspace/src/a.py"}, set()],
		[{"name": "/workspace/uv.lock"}, {"deny"}],
		[{"name": "/workspace/ci/run"}, {"ask"}],
		[{"name": "/workspace/a", "over_hidden": true}, {"deny"}],
		[{"name": "/workspace/.claude/a"}, {"deny"}],
		[{"name": "/workspace/.claude/a", "checked_out": true}, {"ask"}],
		[{"name": "/workspace/.claude/a.lock", "checked_out": true}, {"ask", "deny"}],
		[{"name": "/workspace/a/.git"}, {"ask"}],
		[{"name": "/workspace/.cursor/mcp.json"}, {"ask"}],
		[{"name": "/workspace/.cursor/rules/a.mdc"}, set()],
		[{"name": "/workspace/.cursor", "folder": true}, set()],
	] {
		_verdicts({"paths": [case[0]]}) == case[1]
	}
}

test_the_whole_set_can_be_denied_or_held if {
	_verdicts({"mode": "plan"}) == {"deny"}
	_verdicts({"undoable": false}) == {"ask"}
	_verdicts({"concerns": ["a URL changed"]}) == {"ask"}
	_verdicts({"mode": "default", "undoable": true, "concerns": []}) == set()
}

test_a_trials_changes_ask_unless_the_mode_or_a_grant_covers_them if {
	_verdicts({"mode": "default", "trial": {"alone": true, "granted": false}}) == {"ask"}
	_verdicts({"mode": "default", "trial": {"alone": true, "granted": true}}) == set()
	_verdicts({"mode": "acceptEdits", "trial": {"alone": false, "granted": false}}) == set()
	_verdicts({"mode": "acceptEdits", "trial": {"alone": true, "granted": false}}) == {"ask"}
	_verdicts({"mode": "default", "trial": {"alone": false, "granted": false}}) == {"ask"}
}

test_a_staged_session_asks_only_about_a_protected_path if {
	_verdicts({"staged": true, "undoable": false, "paths": [{"name": "/workspace/ci/run"}]}) == set()
	_verdicts({"staged": true, "paths": [{"name": "/workspace/uv.lock"}]}) == {"deny"}
	_verdicts({"staged": true, "paths": [{"name": "/workspace/.claude/a", "checked_out": true}]}) == {"ask"}
}

_verdicts(facts) := {finding.verdict | some finding in findings} if {
	question := object.union(facts, {"rules": "team"})
	findings := changes.findings with input as question with data.callgate_documents as fixtures.documents
}
