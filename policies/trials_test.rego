package callgate.trials_test

import data.callgate.fixtures_test as fixtures
import data.callgate.trials

test_the_mode_says_whether_a_call_is_tried_and_whether_alone if {
	_alone({"mode": "default"}) == true
	_alone({"mode": "acceptEdits"}) == false
	_alone({"mode": "acceptEdits", "call": {"opaque": true}}) == true
	_alone({"mode": "default", "staged": true}) == false
	every mode in ["plan", "dontAsk", "bypassPermissions"] {
		_alone({"mode": mode}) == "untried"
	}
}

test_anything_else_that_asks_comes_first if {
	_alone({"hook": {"verdict": "ask"}}) == "untried"
	_alone({"call": {"needs_full_run": true}}) == "untried"
	_alone({"call": {"tool": "Write"}}) == "untried"
	_alone({"can_try": false}) == "untried"
}

_alone(facts) := terms.alone if {
	command := fixtures.question("default", "Bash", [{"kind": "command", "paths": []}])
	question := object.union_n([command, {"can_try": true}, facts])
	documents := {"team": object.union(fixtures.settings, {"trials": true})}
	terms := trials.terms with input as question with data.callgate_documents as documents
} else := "untried"
