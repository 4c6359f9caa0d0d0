package callgate.objections_test

import data.callgate.fixtures_test as fixtures
import data.callgate.objections

_findings(question) := findings if {
	findings := objections.findings with input as question with data.callgate_documents as fixtures.documents
}

test_a_denial_names_the_path_the_rule_and_the_file if {
	some finding in _findings(fixtures.writing("default", "/workspace/uv.lock"))
	finding.reason == "writing /workspace/uv.lock is denied by Edit(*.lock) in team.json"
}

test_rules_see_the_call_before_its_rewrite if {
	original := fixtures.writing("default", "/workspace/uv.lock").call
	some finding in _findings(object.union(fixtures.writing("default", "/workspace/a"), {"original": original}))
	[finding.verdict, finding.original] == ["deny", true]
}

test_plan_denies_a_write_that_a_rule_allows if {
	some finding in _findings(fixtures.writing("plan", "/workspace/src/a"))
	[finding.verdict, finding.stage] == ["deny", "mode"]
}

test_plan_leaves_reading_alone if {
	_findings(fixtures.question("plan", "Read", [fixtures.part("read", "read", ["/workspace/a"])])) == set()
}

test_a_tool_that_needs_a_person_asks_in_every_mode if {
	question := fixtures.question("bypassPermissions", "ConnectServer", [{"kind": "other", "paths": []}])
	some finding in _findings(object.union(question, {"call": {"needs_person": "only a person can connect it"}}))
	[finding.verdict, finding.stage] == ["ask", "confirmation"]
}
