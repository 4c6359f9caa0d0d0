package callgate.allowances_test

import data.callgate.allowances
import data.callgate.fixtures_test as fixtures

test_a_hook_cannot_allow_a_command_that_a_trials_variable_may_steer if {
	asked := fixtures.question("default", "Bash", [{"kind": "command", "paths": []}])
	every case in [[[], {"hook"}], [["PATH"], {"none"}]] {
		question := object.union(asked, {"hook": {"verdict": "allow"}, "unapproved": case[0]})
		allowances.allowed_by == case[1] with input as question with data.callgate_documents as fixtures.documents
	}
}

_bases(mode, tool, part) := allowed_by if {
	question := fixtures.question(mode, tool, [part])
	allowed_by := allowances.allowed_by with input as question with data.callgate_documents as fixtures.documents
}

test_a_rule_must_cover_a_symlink_and_its_target if {
	_bases("default", "Write", fixtures.part("edit", "write", ["/workspace/src/a", "/workspace/src/b"])) == {"settings"}
	_bases("default", "Write", fixtures.part("edit", "write", ["/workspace/src/a", "/workspace/b"])) == {"none"}
}

test_only_a_redirect_may_write_to_tmp_unasked if {
	_bases("default", "Bash", fixtures.part("redirect", "write", ["/tmp/a"])) == {"scratch"}
	_bases("default", "Write", fixtures.part("edit", "write", ["/tmp/a"])) == {"none"}
}

test_an_additional_directory_in_tmp_is_not_scratch if {
	_bases("default", "Bash", fixtures.part("redirect", "write", ["/tmp/additional/a"])) == {"none"}
}

test_accept_edits_does_not_cover_an_unknown_target if {
	_bases("acceptEdits", "Bash", {"kind": "redirect", "paths": [], "writes_unknown": true}) == {"none"}
}

test_bypass_opens_no_host_to_the_shell if {
	_bases("bypassPermissions", "WebFetch", {"kind": "fetch", "paths": [], "host": "a.test:443"}) == {"mode"}
	_bases("bypassPermissions", "Network", {"kind": "connect", "paths": [], "host": "a.test:443"}) == {"none"}
}
