package callgate.guards_test

import data.callgate.fixtures_test as fixtures
import data.callgate.guards

_verdicts(access, names) := {finding.verdict | some finding in findings} if {
	question := fixtures.question("default", "Bash", [fixtures.part("command", access, names)])
	findings := guards.findings with input as question with data.callgate_documents as fixtures.documents
}

test_a_protected_path_can_be_read_but_not_changed if {
	_verdicts("read", ["/workspace/.claude/a"]) == set()
	_verdicts("write", ["/workspace/.claude/a"]) == {"deny"}
	_verdicts("remove", ["/workspace/.claude"]) == {"deny"}
}

test_a_symlink_is_no_way_in if _verdicts("write", ["/workspace/link", "/workspace/.claude/a"]) == {"deny"}

test_removing_the_workspace_asks_but_writing_into_it_does_not if {
	_verdicts("remove", ["/workspace"]) == {"ask"}
	_verdicts("write", ["/workspace"]) == set()
}
