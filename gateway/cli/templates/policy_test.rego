# Run these with `callgate policy test`.
package policy_test

import data.callgate.custom

_bash(argv) := {"tool": "Bash", "commands": [{"program": argv[0], "argv": argv}]}

test_skipping_hooks_is_denied if {
	call := _bash(["git", "commit", "--no-verify"])
	count(custom.deny) == 1 with input as call
}

test_a_plain_commit_is_left_alone if {
	call := _bash(["git", "commit", "-m", "Fix the parser"])
	count(custom.deny) == 0 with input as call
}

test_changing_a_workflow_asks if {
	call := {"tool": "Edit", "writes": ["/workspace/.github/workflows/ci.yml"]}
	count(custom.ask) == 1 with input as call
}
