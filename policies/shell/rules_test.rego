package callgate.shell_test

import data.callgate.shell

_index := {
	"exact": {"make 'a b'": ["grant"]},
	"by_words": {"make": [
		{"id": "wide", "regex": `^make(?: .*)?$`, "literal": false, "loose": false, "compound": false},
		{"id": "unquoted", "regex": `^make a b$`, "literal": true, "loose": true, "compound": false},
	]},
}

_spelled(text, skips) := {"facts": {"keys": ["make"], "allow": [{"text": text, "skips": skips}], "deny": [text]}}

test_an_allow_rule_sees_through_a_harmless_variable if {
	shell.allowed_by(_spelled("make", ["CI"]), _index) == {"wide"}
}

test_an_allow_rule_stops_at_any_other_variable if {
	shell.allowed_by(_spelled("make", ["CI", "PATH"]), _index) == set()
}

test_an_operator_can_call_a_variable_harmless if {
	command := _spelled("make", ["STAGE"])
	shell.allowed_by(command, _index) == {"wide"} with data.callgate.custom.harmless_variables as ["STAGE"]
}

test_an_unquoted_spelling_denies_but_never_allows if {
	command := _spelled("make a b", [])
	shell.allowed_by(command, _index) == {"wide"}
	shell.matched_by(command, _index) == {"wide", "unquoted"}
}

test_an_exact_grant_is_looked_up_whole if {
	shell.allowed_by({"facts": {"exact": ["make 'a b'"]}}, _index) == {"grant"}
	shell.allowed_by({"facts": {"exact": ["make a b"]}}, _index) == set()
}
