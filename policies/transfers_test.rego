package callgate.transfers_test

import data.callgate.fixtures_test as fixtures
import data.callgate.transfers

_verdicts(mode, paths) := [{finding.verdict | some finding in each} | some each in found] if {
	question := {
		"shared": object.remove(fixtures.writing(mode, "/workspace"), ["call"]),
		"calls": [fixtures.writing(mode, path).call | some path in paths],
	}
	found := transfers.findings with input as question with data.callgate_documents as fixtures.documents
}

test_each_file_gets_its_own_objections if {
	paths := ["/workspace/a.lock", "/workspace/a", "/workspace/ci/a", "/workspace/.claude/a"]
	_verdicts("default", paths) == [{"deny"}, set(), {"ask"}, {"deny"}]
}

test_plan_mode_objects_to_every_write if _verdicts("plan", ["/workspace/a"]) == [{"deny"}]
