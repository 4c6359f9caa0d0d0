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

_verdicts(facts) := {finding.verdict | some finding in findings} if {
	question := object.union(facts, {"rules": "team"})
	findings := changes.findings with input as question with data.callgate_documents as fixtures.documents
}
